"""Finding the answer in a response, and comparing it with the ground truth."""
