"""Types and signatures as text that stays the same when an item moves, or a parameter is renamed."""

from collections.abc import Callable, Iterable

from crates import Crate, Item, Json, unalias


def angled(parts: Iterable[str]) -> str:
    text = ", ".join(parts)
    return f"<{text}>" if text else ""


class Scope:
    """Spells what is written in one crate, under some generic parameters."""

    def __init__(self, crate: Crate, name_of: Callable[[Item], str], parameters: dict[str, str]) -> None:
        self.crate, self.name_of, self.parameters = crate, name_of, parameters

    def within(self, generics: Json) -> "Scope":
        """Parameters are named by their position."""
        parameters = dict(self.parameters)
        for parameter in generics["params"]:
            prefix = "'l" if "lifetime" in parameter["kind"] else "T"
            parameters[parameter["name"]] = f"{prefix}{sum(name.startswith(prefix) for name in parameters.values())}"
        return Scope(self.crate, self.name_of, parameters)

    def name(self, name: str) -> str:
        return self.parameters.get(name, name)

    def type(self, type: Json) -> str:
        if type is None:
            return "()"
        [(kind, it)] = type.items()
        match kind:
            case "resolved_path":
                return self.path(it)
            case "generic" | "primitive":
                return self.name(it)
            case "tuple":
                return f"({', '.join(map(self.type, it))})"
            case "slice":
                return f"[{self.type(it)}]"
            case "array":
                return f"[{self.type(it['type'])}; {self.name(it['len'])}]"
            case "borrowed_ref":
                lifetime = f"{self.name(it['lifetime'])} " if it["lifetime"] else ""
                return f"&{lifetime}{'mut ' * it['is_mutable']}{self.type(it['type'])}"
            case "raw_pointer":
                return f"*{'mut' if it['is_mutable'] else 'const'} {self.type(it['type'])}"
            case "impl_trait":
                return f"impl {' + '.join(sorted(map(self.bound, it)))}"
            case "dyn_trait":
                traits = sorted(self.path(bound["trait"]) for bound in it["traits"])
                return f"dyn {' + '.join(traits + [self.name(it['lifetime'])] if it['lifetime'] else traits)}"
            case "function_pointer":
                return f"{'unsafe ' * it['header']['is_unsafe']}fn{self.signature(it['sig'])}"
            case "qualified_path":
                return f"{self.type(it['self_type'])}::{it['name']}{self.arguments(it['args'])}"
        raise ValueError(f"rustdoc has a new kind of type: {type}")

    def path(self, path: Json) -> str:
        item = unalias(self.crate.find(path["id"]))
        if isinstance(item, str):
            return item + self.arguments(path["args"])
        if item.kind != "type_alias":
            return self.name_of(item) + self.arguments(path["args"])
        given = path["args"]["angle_bracketed"]["args"] if path["args"] else []
        names = [parameter["name"] for parameter in item.inner["generics"]["params"]]
        values = dict(zip(names, map(self.term, given), strict=False))
        return Scope(item.crate, self.name_of, values).type(item.inner["type"])

    def term(self, term: Json) -> str:
        [(kind, it)] = term.items()
        return self.type(it) if kind == "type" else self.name(it if kind == "lifetime" else it["expr"])

    def arguments(self, arguments: Json) -> str:
        if not arguments:
            return ""
        if call := arguments.get("parenthesized"):
            return f"({', '.join(map(self.type, call['inputs']))}) -> {self.type(call['output'])}"
        parts = [self.term(term) for term in arguments["angle_bracketed"]["args"]]
        for constraint in arguments["angle_bracketed"]["constraints"]:
            [(kind, it)] = constraint["binding"].items()
            parts.append(f"{constraint['name']} = {self.term(it) if kind == 'equality' else self.bounds(it)}")
        return angled(part for part in parts if part != "'_")

    def bound(self, bound: Json) -> str:
        [(kind, it)] = bound.items()
        if kind == "trait_bound":
            return ("?" if it["modifier"] == "maybe" else "") + self.path(it["trait"])
        return self.name(it) if kind == "outlives" else f"use{angled(self.name(*name.values()) for name in it)}"

    def bounds(self, bounds: Json) -> str:
        return " + ".join(sorted(map(self.bound, bounds)))

    def signature(self, signature: Json) -> str:
        inputs = ("self: " * (name == "self") + self.type(type) for name, type in signature["inputs"])
        return f"({', '.join(inputs)}) -> {self.type(signature['output'])}"

    def declared(self, generics: Json) -> str:
        """The parameters, with their defaults. An `impl Trait` argument is spelled where it stands."""
        parts = []
        for parameter in generics["params"]:
            [(kind, it)] = parameter["kind"].items()
            text = self.name(parameter["name"]) + (f": {self.type(it['type'])}" if kind == "const" else "")
            if it.get("default"):
                text += f" = {it['default'] if kind == 'const' else self.type(it['default'])}"
            if not it.get("is_synthetic"):
                parts.append(text)
        return angled(parts)

    def conditions(self, generics: Json) -> str:
        """Every bound, whether it stands on its parameter or after `where`."""
        found: set[str] = set()
        for parameter in generics["params"]:
            [it] = parameter["kind"].values()
            if not it.get("is_synthetic"):
                bounds = [*map(self.bound, it.get("bounds", [])), *map(self.name, it.get("outlives", []))]
                found.update(f"{self.name(parameter['name'])}: {bound}" for bound in bounds)
        for predicate in generics["where_predicates"]:
            [(kind, it)] = predicate.items()
            if kind == "bound_predicate":
                found.update(f"{self.type(it['type'])}: {self.bound(bound)}" for bound in it["bounds"])
            else:
                found.update(f"{self.name(it['lifetime'])}: {self.name(other)}" for other in it["outlives"])
        return f" where {', '.join(sorted(found))}" if found else ""
