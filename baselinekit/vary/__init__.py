"""Varying the calls that tests make, to find inputs on which two sides differ. Nothing here runs the project."""
