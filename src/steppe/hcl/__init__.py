"""The HCL2 language: syntax, values, functions, and errors that show the line."""
