"""Puts indices in place of strings, and tensors in place of ZipMap's maps. No target has either."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from onnxsurgeon.model.files.classical import ML, drop_empty_lists, require_attributes
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.protos import names_read, true_inputs

# For each operator that only passes strings on, its operands that hold them.
PASSED_ON = {
    **dict.fromkeys("ArrayFeatureExtractor Expand Flatten Gather GatherElements Identity".split(), slice(1)),
    **dict.fromkeys("Reshape Slice Split Squeeze Tile Transpose Unsqueeze".split(), slice(1)),
    **{"Concat": slice(None), "Where": slice(1, None)},
}
READ = {"cats_strings": "cats_int64s", "keys_strings": "keys_int64s"}
WRITTEN = {"classlabels_strings": "classlabels_int64s", "values_strings": "values_int64s"}


def in_numbers(model: onnx.ModelProto) -> tuple[onnx.ModelProto, LabelMap]:
    """Strings that are used in any other way stay, to be refused."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    drop_empty_lists(copy.graph)
    require_attributes(copy.graph)
    graph = copy.graph
    label_map = LabelMap(classes=_classes(copy.graph))
    for node in graph.node:
        _modernize(node, graph)
    vocabularies = _Vocabularies(graph).convertible()
    for node in graph.node:
        _convert(node, vocabularies)
    for tensor in graph.initializer:
        if tensor.name in vocabularies:
            tensor.CopyFrom(_indices(tensor, vocabularies[tensor.name]))
    for value in [*graph.input, *graph.output]:
        if value.name in vocabularies:
            value.type.tensor_type.elem_type = TensorProto.INT64
            label_map.strings[value.name] = vocabularies[value.name]
        elif value.name in label_map.classes and value.type.HasField("sequence_type"):
            value.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    del graph.value_info[:]
    versions = {"": 18} | {entry.domain: entry.version for entry in copy.opset_import}
    versions[ML] = max(versions.get(ML, 0), 2)
    del copy.opset_import[:]
    copy.opset_import.extend(helper.make_opsetid(*pair) for pair in versions.items())
    return copy, label_map


def _classes(graph: onnx.GraphProto) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for node in graph.node:
        given = {attr.name: attr for attr in node.attribute}
        labels = [attr for name, attr in given.items() if name.startswith("classlabels_")]
        scores_pairs = node.op_type == "SVMClassifier" and "prob_a" not in given
        if labels and not scores_pairs and (node.op_type == "ZipMap" or len(node.output) > 1):
            found[node.output[-1]] = [
                name for x in labels for name in (*_texts(x.strings), *map(str, x.ints))
            ]
        elif node.op_type in ("Cast", "Identity", "Normalizer") and node.input[0] in found:
            found[node.output[0]] = found[node.input[0]]
    return {value.name: found[value.name] for value in graph.output if value.name in found}


def _modernize(node: NodeProto, graph: onnx.GraphProto) -> None:
    """Leaves one encoder, with lists for attributes."""
    given = {attr.name: helper.get_attribute_value(attr) for attr in node.attribute if node.domain == ML}
    if node.domain == ML and node.op_type == "ZipMap":
        _become(node, "Identity", {}, "")
    elif node.op_type == "CategoryMapper" or "classes_strings" in given:
        names = given.get("classes_strings") or given.get("cats_strings", [])
        numbers = given.get("cats_int64s", list(range(len(names))))
        # Of equal keys these let the last one win, and LabelEncoder the first.
        if node.input[0] in _Vocabularies(graph, until=node).strings:
            pairs = {"keys_strings": names[::-1], "values_int64s": numbers[::-1]}
            _become(node, "LabelEncoder", {**pairs, "default_int64": given.get("default_int64", -1)})
        else:
            pairs = {"keys_int64s": numbers[::-1], "values_strings": names[::-1]}
            _become(node, "LabelEncoder", {**pairs, "default_string": given.get("default_string", "_Unused")})
    elif node.op_type == "LabelEncoder":
        for side in ("keys", "values", "default"):
            if (tensor := given.get(f"{side}_tensor")) and tensor.data_type == TensorProto.STRING:
                texts = list(given.pop(f"{side}_tensor").string_data)
                given |= {"default_string": texts[0]} if side == "default" else {f"{side}_strings": texts}
        if "values_strings" in given:
            given.setdefault("default_string", "_Unused")
        _become(node, "LabelEncoder", given)


def _become(node: NodeProto, op_type: str, attributes: dict[str, object], domain: str = ML) -> None:
    node.op_type = op_type
    node.domain = domain
    kept = [helper.make_attribute(name, value) for name, value in attributes.items() if value != []]
    del node.attribute[:]
    node.attribute.extend(kept)


class _Vocabularies:
    """Values between which strings flow share one list of them."""

    def __init__(self, graph: onnx.GraphProto, until: NodeProto | None = None) -> None:
        self._graph = graph
        self._leader = dict[str, str]()
        self._words: list[tuple[str, list[str]]] = []
        self._misused: set[str] = set()
        for value in true_inputs(graph):
            if value.type.tensor_type.elem_type == TensorProto.STRING:
                self._add(value.name)
        for tensor in graph.initializer:
            if tensor.data_type == TensorProto.STRING:
                self._add(tensor.name, tensor.string_data)
        for node in graph.node:
            if node is until:
                break
            self._follow(node)

    @property
    def strings(self) -> set[str]:
        return set(self._leader)

    def convertible(self) -> dict[str, list[str]]:
        """An index cannot stand for an unknown string that goes on to an output."""
        taken, given = (
            {self._find(value.name) for value in values if value.name in self._leader}
            for values in (true_inputs(self._graph), self._graph.output)
        )
        unfit = {*map(self._find, self._misused), *(taken & given)}
        words: dict[str, dict[str, None]] = {}
        for name, own in self._words:
            words.setdefault(self._find(name), {}).update(dict.fromkeys(own))
        return {
            name: list(words[leader]) for name in self._leader if (leader := self._find(name)) not in unfit
        }

    def _follow(self, node: NodeProto) -> None:
        given = {attr.name: attr for attr in node.attribute}
        read = [name for name in names_read(node) if name in self._leader]
        casts_to_string = node.op_type == "Cast" and "to" in given and given["to"].i == TensorProto.STRING
        if read and (node.op_type in PASSED_ON or casts_to_string):
            for name in [*node.input[PASSED_ON.get(node.op_type, slice(1))], *node.output]:
                self._join(read[0], name)
        elif read and node.domain == ML and (keys := READ.keys() & given.keys()):
            self._add(read[0], given[keys.pop()].strings)
        elif node.op_type == "Equal" and len(read) == 2 and self._is_constant(*read):
            self._join(*read)
        else:
            self._misused.update(read)
        for name in WRITTEN.keys() & given.keys():
            default = [given["default_string"].s] if "default_string" in given else []
            self._add(node.output[0], [*given[name].strings, *default])
        if (
            node.op_type == "Constant"
            and "value" in given
            and given["value"].t.data_type == TensorProto.STRING
        ):
            self._add(node.output[0], given["value"].t.string_data)

    def _is_constant(self, *names: str) -> bool:
        """Whether any is. Two unknown strings have one index, and may still differ."""
        constants = [node.output[0] for node in self._graph.node if node.op_type == "Constant"]
        return not set(names).isdisjoint([*constants, *(tensor.name for tensor in self._graph.initializer)])

    def _add(self, name: str, words: Iterable[bytes] = ()) -> None:
        self._leader.setdefault(name, name)
        self._words.append((name, _texts(words)))

    def _join(self, first: str, second: str) -> None:
        self._add(second)
        self._leader[self._find(second)] = self._find(first)

    def _find(self, name: str) -> str:
        while self._leader[name] != name:
            name = self._leader[name]
        return name


def _convert(node: NodeProto, vocabularies: dict[str, list[str]]) -> None:
    read, written = (vocabularies.get(next(iter(names), "")) for names in (node.input, node.output))
    for attr in node.attribute:
        if attr.name in READ and read is not None:
            attr.CopyFrom(helper.make_attribute(READ[attr.name], _places(attr.strings, read)))
        elif written is None:
            continue
        elif attr.name in WRITTEN:
            is_old = node.op_type in ("LinearClassifier", "SVMClassifier")
            name = "classlabels_ints" if is_old else WRITTEN[attr.name]
            attr.CopyFrom(helper.make_attribute(name, _places(attr.strings, written)))
        elif attr.name == "default_string":
            attr.CopyFrom(helper.make_attribute("default_int64", _places([attr.s], written)[0]))
        elif node.op_type == "Cast" and attr.name == "to":
            attr.i = TensorProto.INT64
        elif node.op_type == "Constant":
            attr.t.CopyFrom(_indices(attr.t, written))


def _indices(tensor: TensorProto, vocabulary: list[str]) -> TensorProto:
    places = np.array(_places(tensor.string_data, vocabulary), np.int64)
    return numpy_helper.from_array(places.reshape(tensor.dims), tensor.name)


def _places(words: Sequence[bytes], vocabulary: list[str]) -> list[int]:
    place = {word: at for at, word in enumerate(vocabulary)}
    return [place[word] for word in _texts(words)]


def _texts(words: Iterable[bytes]) -> list[str]:
    return [word.decode(errors="backslashreplace") for word in words]
