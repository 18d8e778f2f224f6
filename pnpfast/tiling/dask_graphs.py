"""Graph operations on Dask arrays that work with `array.query-planning` on or off."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask import delayed
from dask.array.core import Array as GraphArray
from dask.array.utils import meta_from_array
from dask.base import clone_key
from dask.core import convert_legacy_graph, flatten
from dask.delayed import Delayed
from dask.graph_manipulation import chunks as chunk_functions
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task, TaskRef


def to_graph_array(array: da.Array) -> GraphArray:
    """Convert `array`, which under query planning is an expression without `to_delayed` or graph layers."""
    name = next(flatten(array.__dask_keys__()))[0]
    return GraphArray(array.__dask_graph__(), name, array.chunks, meta=meta_from_array(array))


def is_persisted(array: GraphArray) -> bool:
    """Return whether `array` depends on data that a cluster holds, which cannot be read again."""
    layers = [layer for layer in array.dask.layers.values() if layer.is_materialized()]
    return any(isinstance(task, TaskRef) for layer in layers for task in layer.values())


def clone_array(array: GraphArray, after: Delayed | None = None) -> GraphArray:
    """Return an equal array that shares no task with `array`, and none of whose tasks starts before `after` ends.

    `dask.graph_manipulation.clone` and `bind` do not rename the dependencies of `Task` objects in materialized layers.
    """
    graph = convert_legacy_graph(dict(array.dask.cull(set(flatten(array.__dask_keys__())))))
    seed = uuid4().hex
    new_keys = {key: clone_key(key, seed) for key in graph}
    layer = {}
    for key, task in graph.items():
        new_task = task.substitute(new_keys, key=new_keys[key])
        if after is not None and not task.dependencies:
            new_task = Task(new_keys[key], chunk_functions.bind, new_task, TaskRef(after.key))
        layer[new_keys[key]] = new_task
    name = clone_key(array.name, seed)
    new_graph = HighLevelGraph.from_collections(name, layer, [] if after is None else [after])
    return GraphArray(new_graph, name, array.chunks, meta=meta_from_array(array))


def defer_call(function: Callable[..., Any]) -> Callable[..., Delayed]:
    """Like `delayed`, which would optimize the graph of an array argument in every call and be many times slower."""

    def to_delayed(x: Any) -> Any:
        return x.rechunk(-1).to_delayed(optimize_graph=False).item() if isinstance(x, GraphArray) else x

    return lambda *arguments: delayed(function)(*map(to_delayed, arguments))


def assemble_array(
    blocks: Mapping[tuple[int, ...], Delayed], chunks: Sequence[Sequence[int]], retained_graph: HighLevelGraph
) -> da.Array:
    """Build a float32 array from `blocks`, keyed by chunk index. Its graph also references `retained_graph`.

    Query planning has no `from_delayed`, so this rebuilds a template through the collection protocol.
    """
    shape = tuple(map(sum, chunks))
    template = da.empty(shape, chunks=tuple(map(tuple, chunks)), dtype=np.float32)
    template = template.map_blocks(np.asarray, name=f"restored-{uuid4().hex}")  # for unique keys
    keys = list(flatten(template.__dask_keys__()))
    layer = {key: Alias(key, blocks[key[1:]].key) for key in keys}
    graph = HighLevelGraph.from_collections(keys[0][0], layer, list(blocks.values()))
    rebuild, arguments = template.__dask_postpersist__()
    return rebuild(HighLevelGraph.merge(graph, retained_graph), *arguments)
