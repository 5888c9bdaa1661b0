"""The route table. It is our own because a job's id may hold slashes, escaped or not."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cached_property
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, NamedTuple, TypeVar, get_type_hints
from urllib.parse import unquote

from steppe.api.http.parameters import Body, Query, Reader, is_body, reader_for
from steppe.api.http.recall import Recall
from steppe.model.errors import Invalid
from steppe.model.permissions import Permission

Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)

_PLACEHOLDER = re.compile(r"\{(\w+)(\+?)\}")  # with "+" it may span slashes


class Parameter(NamedTuple):
    kind: Any
    read: Reader
    required: bool


class Route:
    """A handler takes the call, then by name its placeholders, a `Body`, and query parameters or a `Query`."""

    def __init__(
        self, methods: tuple[str, ...], template: str, needs: Permission, handler: Handler, past: Recall | None
    ) -> None:
        self.methods, self.needs, self.handler, self.past = methods, needs, handler, past
        self.path = template.replace("+}", "}")
        self.tail = template.rpartition("}")[2]  # quicker to rule a path out by than the pattern
        self._template = template
        self.parameters: dict[str, Parameter] = {}
        self.body: type[Body] | None = None
        self._groups: dict[str, type[Query]] = {}
        kinds = get_type_hints(handler)
        for name, declared in list(inspect.signature(handler).parameters.items())[1:]:
            if is_body(kinds[name]):
                self.body = kinds[name]
            elif isinstance(kinds[name], type) and issubclass(kinds[name], Query):
                self._groups[name] = kinds[name]
                for field, kind in get_type_hints(kinds[name]).items():
                    self.parameters[field] = Parameter(kind, reader_for(kind), required=False)
            else:
                required = declared.default is inspect.Parameter.empty
                self.parameters[name] = Parameter(kinds[name], reader_for(kinds[name]), required)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Compiled at first use, to shorten a server's start."""
        return re.compile(
            _PLACEHOLDER.sub(lambda match: f"(?P<{match[1]}>{'.+' if match[2] else '[^/]+'})", self._template)
        )

    def arguments(self, placeholders: Mapping[str, str], query: Mapping[str, str]) -> dict[str, object]:
        arguments: dict[str, object] = {}
        for name, parameter in self.parameters.items():
            text = unquote(placeholders[name]) if name in placeholders else query.get(name)
            if text or (text is not None and parameter.kind is bool):
                arguments[name] = parameter.read(name, text)
            elif parameter.required:
                raise Invalid(f'This route needs the parameter "{name}".')
        for name, group in self._groups.items():
            arguments[name] = group(
                **{each: arguments.pop(each) for each in group.__struct_fields__ if each in arguments}
            )
        return arguments


class Routes(list[Route]):
    """The routes of one module."""

    def get(self, template: str, needs: Permission, *, past: Recall | None = None) -> Callable[[H], H]:
        """With `past`, which loads what the handler reads, the route takes `?at=`."""
        return self._add(("GET",), template, needs, past)

    def put(self, template: str, needs: Permission) -> Callable[[H], H]:
        return self._add(("PUT", "POST"), template, needs)  # Nomad's clients use both

    def delete(self, template: str, needs: Permission) -> Callable[[H], H]:
        return self._add(("DELETE",), template, needs)

    def _add(
        self, methods: tuple[str, ...], template: str, needs: Permission, past: Recall | None = None
    ) -> Callable[[H], H]:
        def add(handler: H) -> H:
            self.append(Route(methods, template, needs, handler, past))
            return handler

        return add


def routes_beside(module: str) -> Routes:
    """The `routes` of every other module in this one's package."""
    package = import_module(module.rpartition(".")[0])
    names = [each.name for each in iter_modules(package.__path__, f"{package.__name__}.") if each.name != module]
    return Routes(route for name in names for route in import_module(name).routes)


class Router:
    def __init__(self, routes: Iterable[Route]) -> None:
        self.routes = list(routes)
        self._by_head: dict[str, list[Route]] = {}
        # The most literal first, so that /job/a/summary is the summary of "a" rather than the job "a/summary".
        for route in sorted(self.routes, key=lambda each: -len(_PLACEHOLDER.sub("", each.path))):
            self._by_head.setdefault(_head(route.path), []).append(route)

    def find(self, method: str, path: str) -> tuple[Route, Mapping[str, str]] | list[str]:
        """The route and its placeholders' text, or else the methods that the path does take."""
        allowed: list[str] = []
        matched = ""
        for route in self._by_head.get(_head(path), ()):
            if path.endswith(route.tail) and matched in ("", route.path) and (match := route.pattern.fullmatch(path)):
                if method in route.methods:
                    return route, match.groupdict()
                matched = route.path
                allowed += route.methods
        return allowed


def _head(path: str) -> str:
    return path.split("/", 3)[2] if path.startswith("/v1/") else ""
