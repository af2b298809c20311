"""What users import: fixtures, their case, `capture`, converters, case files and weights."""
