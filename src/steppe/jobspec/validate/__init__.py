"""The rules that a job must keep beyond the type and range of each value, which `schema` has seen to."""
