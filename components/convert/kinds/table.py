"""A table: a record for each row, split by a hash of the row, and shuffled."""

from functools import partial

from tpuline.components.convert import engines
from tpuline.components.convert.binary import absent
from tpuline.components.convert.columns import describe, may_number_classes
from tpuline.components.convert.conversion import Conversion
from tpuline.components.convert.rows.batch import Block
from tpuline.components.convert.rows.files import read_source, row_files
from tpuline.components.convert.rows.typed import Schema, advice, with_schema
from tpuline.components.convert.shuffle import Rows, Shuffled, Tally, Work
from tpuline.components.convert.splits import split_by_hash
from tpuline.components.convert.statistics import Statistics
from tpuline.job.manifest import Manifest


def convert(conversion: Conversion) -> Manifest:
    data, files = conversion.data, row_files(conversion.files)

    def attempt(schema: Schema) -> tuple[tuple[Schema, Shuffled], set[str]]:
        work = Work(files, partial(read_source, data=data), partial(_prepare, schema), data.seed)
        shuffled = engines.run(conversion, work)
        return (schema, shuffled), shuffled.tally.doubted

    schema, shuffled = with_schema(files, data, attempt)
    tally = shuffled.tally
    rows = tally.examples.total()
    tally.skipped.check(rows + tally.skipped.count, data.max_bad, "rows", advice(tally.doubted))
    conversion.require_training(tally.examples, tally.skipped)
    fields = describe(data, conversion.source, schema.types, tally.statistics, rows)
    key = sorted(data.key or schema.types)
    return conversion.manifest(tally.skipped, **fields, split_key=key, shards=shuffled.write(), examples=tally.examples)


def _prepare(schema: Schema, block: Block) -> Rows:
    data, batch = schema.data, block(schema.hints)
    bad, doubted = schema.apply(batch)
    batch.keep(~bad)
    if data.target:
        unlabelled = absent(batch.columns[data.target])
        batch.skipped.add(int(unlabelled.sum()), batch.places(unlabelled, f"'{data.target}' is missing"), bad=False)
        batch.keep(~unlabelled)
    splits = split_by_hash({name: batch.columns[name] for name in data.key or batch.columns}, data.split)
    training = splits == 0
    statistics = {
        name: Statistics.of(values, training, counted=may_number_classes(data, name))
        for name, values in batch.columns.items()
    }
    return Rows(batch.columns, splits, Tally(statistics, batch.skipped, doubted))
