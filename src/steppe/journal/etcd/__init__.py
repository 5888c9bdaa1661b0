"""The journal in etcd."""
