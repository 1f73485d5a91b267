"""Tables that offer Arrow's C stream, such as pyarrow's and DuckDB's."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from unioda.data.columns import check_columns
from unioda.data.provenance import Codebook
from unioda.data.series import from_dictionary
from unioda.errors import InputError, require
from unioda.forking import check_not_forked


def from_arrow(data: Any, wanted: Sequence[str] | None) -> pl.DataFrame:
    """It goes through pyarrow, because polars alone forgets the order of a dictionary."""
    check_not_forked("import an Arrow table")
    pyarrow = require("pyarrow", "files")
    # DuckDB's ENUM has an order, although its Arrow export does not say so.
    kinds = zip(getattr(data, "columns", ()), getattr(data, "types", ()), strict=False)
    enums = {name for name, kind in kinds if getattr(kind, "id", None) == "enum"}
    try:
        stream = pyarrow.RecordBatchReader.from_stream(data)
        names = list(stream.schema.names if wanted is None else wanted)
        check_columns(names, stream.schema.names)
        for name in names:
            if len(stream.schema.get_all_field_indices(name)) > 1:
                raise InputError(f"The data has two columns called {name!r}. Rename one.")
        empty = stream.schema.empty_table().select(names)
        batches = (batch.select(names) for batch in stream)
        table = pyarrow.Table.from_batches(batches, empty.schema)
        columns = [
            from_dictionary(table[name], name, ordered=name in enums)
            if pyarrow.types.is_dictionary(table[name].type)
            else pl.DataFrame(table.select([name])).to_series()
            for name in names
        ]
    except (pyarrow.ArrowException, pl.exceptions.PolarsError) as error:
        raise InputError(f"The Arrow data cannot be read as a table ({error}).") from error
    metadata = {key.decode(): value for key, value in (stream.schema.metadata or {}).items()}
    return pandas_codebook(metadata).attach(pl.DataFrame(columns))


def pandas_codebook(metadata: Mapping[str, Any]) -> Codebook:
    """From what pandas records about a table that it wrote."""
    try:
        index = json.loads(metadata["pandas"])["index_columns"]
        return Codebook(index=tuple(name for name in index if isinstance(name, str)))
    except (KeyError, TypeError, ValueError):
        return Codebook()
