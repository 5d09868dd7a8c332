"""A reviewer's decisions to keep or drop samples: the file `OUT/decisions.csv`, and the functions that edit it."""
