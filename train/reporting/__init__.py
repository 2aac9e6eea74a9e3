"""Finished evaluations, and the tables, plots and page that compare them."""
