from tests.client.fixtures import address, cluster, name, no_ambient_settings

__all__ = ["address", "cluster", "name", "no_ambient_settings"]
