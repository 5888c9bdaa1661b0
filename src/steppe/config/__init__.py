"""An agent's settings, read from Nomad's agent HCL."""
