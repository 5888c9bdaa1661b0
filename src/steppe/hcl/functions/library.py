"""Every function, by name."""

from collections.abc import Mapping

from steppe.hcl.functions import collections, crypto, dates, encoding, files, formatting, network, numeric, text
from steppe.hcl.functions.signature import Function, Withheld, anything
from steppe.hcl.values import Value

_PURE = {
    name: function
    for module in (collections, crypto, dates, encoding, formatting, network, numeric, text)
    for name, function in module.FUNCTIONS.items()
}


def library(*, allow_files: bool) -> Mapping[str, Function]:
    if allow_files:
        return _PURE | files.FUNCTIONS
    return _PURE | dict.fromkeys(files.FUNCTIONS, Function(_refuse, rest=anything))


def _refuse(*_: Value) -> Value:
    raise Withheld(
        "Filesystem functions are disabled here, because they would read the server's files. "
        "Pass the value as a variable, or submit the job with the command line."
    )
