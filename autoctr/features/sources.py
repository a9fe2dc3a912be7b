"""What each of an encoder's fields is computed from."""

from autoctr.features.encoder import Encoder


def sources_by_field(encoder: Encoder) -> list[set[str]]:
    """The names of all columns, tables and features behind each field, its own source among them."""
    graph = encoder.graph
    of_counters: dict[str, set[str]] = {}

    def behind(name: str) -> set[str]:
        if graph and name in graph.features:
            return {name}.union(*map(behind, graph.features[name].of))
        return of_counters.get(name, {name})

    sources: list[set[str]] = []
    for fitted in encoder.fields:
        field = fitted.field
        if field.source is None:
            sources.append(set().union(*(sources[part] for part in field.parts)))
        else:
            sources.append(behind(field.source) | set(fitted.derived.columns if fitted.derived else ()))
        of_counters[field.counters_name] = sources[-1]
    return sources
