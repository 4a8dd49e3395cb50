"""Reading what a wheel holds, and writing labelled, sliced and combined copies of it."""
