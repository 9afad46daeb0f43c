"""Variants of the tables that go with the simulated fields."""

import csv

import pyarrow as pa


def write_zero_points(path, fields, shift, field_names=None):
    """Write the table in the directory `fields` with `shift` added, for some fields or all."""
    with (fields / "zero_points.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        for row in rows:
            if field_names is None or row["Field"] in field_names:
                shifted = {
                    name: round(float(value) + shift, 6)
                    for name, value in row.items()
                    if "ZP_" in name
                }
                writer.writerow(row | shifted)
    return path


def write_targets(path, *row_groups):
    """Write a target table from lists of rows, or from catalogue tables with prefixed ids."""
    lines = ["id,ra,dec"]
    for rows in row_groups:
        if isinstance(rows, pa.Table):
            positions = rows.select(["id", "ra", "dec"]).to_pylist()
            rows = [row | {"id": f"target-{row['id']}"} for row in positions]
        lines += ["{id},{ra},{dec}".format(**row) for row in rows]
    path.write_text("\n".join(lines))
    return path
