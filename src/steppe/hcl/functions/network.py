"""Functions on IP address ranges."""

import ipaddress

from steppe.hcl.convert import to_string, to_whole
from steppe.hcl.functions.signature import Function
from steppe.hcl.source import quote
from steppe.hcl.values import STRING, List, Value
from steppe.model.errors import Invalid

_Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def _network(value: Value) -> _Network:
    text = to_string(value)
    try:
        if text.partition("/")[2].isdigit():
            return ipaddress.ip_network(text, strict=False)
    except ValueError:
        pass
    raise Invalid(f'{quote(text)} is not a range in CIDR notation, such as "10.0.0.0/16".')


def _cidrhost(network: _Network, number: int) -> str:
    if not -network.num_addresses <= number < network.num_addresses:
        raise Invalid(f"{network} has no host number {number}.")
    return str(network[number])


def _subnet_size(network: _Network, bits: int) -> int:
    if not 0 <= bits <= network.max_prefixlen - network.prefixlen:
        raise Invalid(f"The prefix of {network} cannot be extended by {bits} bits.")
    return network.num_addresses >> bits


def _cidrsubnet(network: _Network, bits: int, number: int) -> str:
    offset = number * _subnet_size(network, bits)
    if not 0 <= offset < network.num_addresses:
        raise Invalid(f"{network} has no room for subnet number {number} of {bits} more bits.")
    return f"{network[offset]}/{network.prefixlen + bits}"


def _cidrsubnets(network: _Network, *extensions: int) -> Value:
    subnets = []
    taken = 0
    for bits in extensions:
        if bits < 1:
            raise Invalid("Each subnet must extend the prefix by at least one bit.")
        size = _subnet_size(network, bits)
        number = -(-taken // size)
        subnets.append(_cidrsubnet(network, bits, number))
        taken = (number + 1) * size
    return List(subnets, STRING)


FUNCTIONS = {
    "cidrhost": Function(_cidrhost, (_network, to_whole)),
    "cidrnetmask": Function(lambda network: str(network.netmask), (_network,)),
    "cidrsubnet": Function(_cidrsubnet, (_network, to_whole, to_whole)),
    "cidrsubnets": Function(_cidrsubnets, (_network,), to_whole),
}
