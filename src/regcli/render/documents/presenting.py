"""A record as people see it: with --label's names, and only the rows that are to be shown."""

from regcli.results.labels import Labels
from regcli.results.records import Record, Results

# The tables that name something, and the field that does.
_NAMING = {
    **dict.fromkeys(("variables", "effects", "clusters"), "name"),
    **dict.fromkeys(("anova", "vif", "first_stage"), "term"),
    "slopes": "column",
}


def presented(record: Record, results: Results) -> Record:
    """Notes and verdicts keep the input's own names, since they point to it."""
    say, record = results.labels, dict(record)
    if "group" in record:
        record["group"] = say.group(record["group"])
    if "error" in record:
        return record
    record["coefficients"] = results.for_people(record["coefficients"])
    if results.shown is not None:
        record["not_shown"] = list(map(say, results.not_shown))
        factors = results.shown_factors
        record["baselines"] = [row for row in record["baselines"] if row["factor"] in factors]
    return _labelled(record, say) if say.names else record


def _labelled(record: Record, say: Labels) -> Record:
    record["response"] = say(record["response"])
    record["baselines"] = [
        {"factor": say(row["factor"]), "level": say.level(row["factor"], row["level"])}
        for row in record["baselines"]
    ]
    if "pairs" in record:
        factor = [*record["means"][0]["at"]][-1]
        record["pairs"] = [
            row | {side: say.level(factor, row[side]) for side in ("level", "versus")}
            for row in record["pairs"]
        ]
    if "slopes" in record:
        record["slopes"] = [_with_labelled_levels(row, say) for row in record["slopes"]]
    for table, field in _NAMING.items():
        if table in record:
            record[table] = [row | {field: say(row[field])} for row in record[table]]
    for table in record.keys() & {"means", "pairs", "slopes"}:
        record[table] = [row | {"at": say.group(row["at"])} for row in record[table]]
    for key in record.keys() & {"instruments", "offsets"}:
        record[key] = list(map(say, record[key]))
    if "units" in record:
        record["units"] = {say(name): unit for name, unit in record["units"].items()}
    return record | {key: say(record[key]) for key in record.keys() & {"time", "panel"}}


def _with_labelled_levels(slope: Record, say: Labels) -> Record:
    if slope.get("level") is None:
        return slope
    return slope | {side: say.level(slope["column"], slope[side]) for side in ("level", "versus")}
