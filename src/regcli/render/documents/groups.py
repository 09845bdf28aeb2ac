"""One formula's fits to many groups, as one long table."""

from regcli.errors import counted
from regcli.render.documents.document import Document, Grid, Paragraph
from regcli.render.documents.presenting import presented
from regcli.render.documents.summary import (
    baselines,
    below_coefficients,
    coefficient_cells,
    coefficient_header,
    heading,
    method,
    sample_text,
    standard_errors,
)
from regcli.results.records import Results, group_label
from regcli.words.numbers import Cell, count, rounded, rounded_share

_TABLES = ("coefficients", "baselines")


def groups_table(model: Results, digits: int, title: str | None) -> Document:
    first = presented(model.record(int(model.failed.argmin())), model)
    names = list(first["group"])
    share, of_share = (
        ("pseudo_r_squared", "Pseudo-R²") if "family" in first else ("r_squared", "R²")
    )
    shown = model._replace(
        figures={name: model.figures[name] for name in ("nobs", share, "cv_rmse") if name in first},
        tables={name: model.tables[name] for name in _TABLES},
        notes=(),
        explain=None,
    )
    rows: list[list[Cell]] = []
    other_baselines: list[str] = []
    failures: Document = []
    for record in (presented(own, model) for own in shown.records()):
        if "error" in record:
            text = f"{group_label(record['group'])}: {record['error']}"
            failures.append(Paragraph(text, "bad", "Not fitted:", joined=bool(failures)))
            continue
        front = list(record["group"].values())
        back: list[Cell] = [count(record["nobs"]), rounded_share(record[share], digits)]
        back += [rounded(record["cv_rmse"], digits)] if "cv_rmse" in record else []
        for row in record["coefficients"]:
            rows.append([*front, row["term"], *coefficient_cells(row, digits), *back])
            front, back = [""] * len(front), [""] * len(back)
        if record["baselines"] != first["baselines"]:
            other_baselines.append(
                f"For {group_label(record['group'])}: {baselines(record['baselines'])}"
            )
    overview = f"{counted(len(model.failed), 'group')} by {', '.join(names)}{sample_text(first)}"
    return [
        *heading(first, title),
        Paragraph(
            f"{method(first)}{overview}; {standard_errors(first, counts=False)}",
            "aside",
            joined=True,
        ),
        Grid(
            [
                *names,
                "Term",
                *coefficient_header(first),
                "n",
                of_share,
                *(["Left-out RMSE"] if "cv_rmse" in first else []),
            ],
            rows,
            len(names) + 1,
        ),
        *below_coefficients(first),
        *(Paragraph(text, "aside", joined=True) for text in other_baselines),
        *failures,
    ]
