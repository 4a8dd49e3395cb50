"""From the typed matrix to the plan: a graph of compiles, and of the wheels to make from them."""
