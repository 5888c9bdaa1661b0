"""Every block and argument of a job file, with its name in the API. Fields are in the order that Nomad prints."""
