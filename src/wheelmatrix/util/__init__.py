"""What any program needs: errors, text, processes, files, HTTP and the cache."""
