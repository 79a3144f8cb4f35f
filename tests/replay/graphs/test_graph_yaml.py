import attrs
import pytest

from headtail.actors.services.compiled.summary import summarise
from headtail.events.errors import InputError
from headtail.replay.graphs.files import read_graph


@pytest.fixture
def summary_of(tmp_path):
    def summary(text):
        (tmp_path / "g.yaml").write_text(text)
        return summarise(read_graph(tmp_path / "g.yaml"))

    return summary


def test_a_described_graph_can_set_every_field(summary_of):
    summary = summary_of("""
name: net
weight_size: 1KiB
memory_size: 4096
zero_copy_memory_size: 1024
p2p_memory_size: 64
sub_memory_info: [[2, 0, 1KiB, 1]]
stream_map: {0: 0, 1: 0, 2: 5}
custom_streams: [5]
options:
  ge.featureBaseRefreshable: 1
  ge.exec.value_bins: '{"value_bins":[{"value_bin_id":"w","value_bin_file":"w.bin"}]}'
tilings: {small: {key: 30, data: 01 02}, unused: {key: 1}}
nodes:
  - {name: x, type: Data, offsets: [512], index: 3}
  - {name: a, logical_stream: 0, user_stream_label: main, attached_streams: [2], tiling: small}
  - {name: net_Send_4, type: Send}
  - {name: wait, type: Recv, event: 4, stream: 1}
  - {name: b, logical_stream: 0, stream: 1, used_stream_num: 2, atomic_tiling: small}
  - {name: sk, type: SuperKernel, inner: [{name: c, tiling: small}]}
  - {name: if, type: If, subgraphs: [[{name: x, type: FileConstant, file_id: w}]]}
  - name: out
    type: NetOutput
    offsets: [512]
    no_tiling: true
    outputs: [{shape: [-1, 3], shape_range: [[1, 8], [3, 3]], dtype: bfloat16}]
""")
    assert (summary.name, summary.node_count, summary.stream_num, summary.event_num) == ("net", 8, 3, 1)
    assert list(summary.raw_sizes.values()) == [1024, 3072, 2048]
    assert [memory.size for memory in summary.all_feature_memory] == [1024, 64]
    assert summary.feature_memory_base_refreshable
    assert (summary.output_shapes, summary.output_dtypes) == ([[8, 3]], ["DT_BF16"])
    assert summary.io_indexes_with_same_addr == [[3, 0]]
    assert [weight.path for weight in summary.external_weights] == ["w.bin"]
    assert (summary.tiling.ids, summary.tiling.results) == (3, 1)
    assert [attrs.astuple(stream)[:7] for stream in summary.logical_streams["net"]] == [
        (0, "main", False, [5], 2, 2, ["x", "a", "net_Send_4", "wait", "b", "sk", "if", "out"]),
        (5, "", True, [], 1, 0, ["a"]),
    ]


def test_models_make_a_graph_dynamic(summary_of):
    summary = summary_of(
        "models: [{name: b, nodes: [{name: x, stream: 2}]}, {name: a, unknown_shape: yes, nodes: [{name: x}]}]"
    )
    assert (summary.is_static, summary.stream_num) == (False, 1)
    assert [(m.name, m.unknown_shape, m.stream_num) for m in summary.models] == [
        ("a", True, 1),
        ("b", False, 3),
    ]


def test_a_graph_may_be_described_in_json(tmp_path):
    (tmp_path / "g.json").write_text('{"name": "net", "nodes": [{"name": "a", "stream": 1}]}')
    assert summarise(read_graph(tmp_path / "g.json")).stream_num == 2


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("{name: first}", "two nodes are named 'first'"),
        ("{name: b, inputs: [frist]}", "Did you mean 'first'"),
        ("{name: b, inputs: [c]}\n  - {name: c}", "List a node after its inputs"),
        ("{name: b, type: Send}", "has no event"),
        ("{name: b, event: 1}", "a Kernel cannot have an event"),
        ("{name: b, outputs: [{shape: [1]}]}", "Make its type NetOutput"),
        ("{name: b, type: NetOutput, outputs: [{shape: [1], dtype: flaot}]}", "Did you mean 'DT_FLOAT'"),
        ("{name: b, tiling: small}", "no tiling is named 'small'"),
        ("{name: b, stream: 5000}", "past the limit"),
        ("{name: b, straem: 1}", "Did you mean 'stream'"),
    ],
)
def test_a_mistake_has_its_line(summary_of, node, message):
    with pytest.raises(InputError, match=f"g.yaml, line 3: .*{message}"):
        summary_of(f"nodes:\n  - {{name: first}}\n  - {node}")


def test_a_scenario_is_not_mistaken_for_a_graph(summary_of):
    with pytest.raises(InputError, match="this is a scenario"):
        summary_of("ranks: 1\nprogram: []")


@pytest.mark.parametrize(
    "text",
    [
        "stream_map: {0: 0, 1: 0, 2: 2}\nnodes: [{name: a}, {name: b, stream: 1}, {name: c, stream: 2}]",
        "nodes: [{name: a}, {name: b, stream: 1, logical_stream: 0}, {name: c, stream: 2}]",
    ],
)
def test_either_the_map_or_the_nodes_can_give_the_logical_streams(summary_of, text):
    streams = summary_of(text).logical_streams["graph"]
    assert [(s.logic_stream_id, s.physical_model_stream_num, s.nodes) for s in streams] == [
        (0, 2, ["a", "b"]),
        (2, 1, ["c"]),
    ]


def test_a_type_that_has_a_meaning_keeps_it_in_any_case(tmp_path):
    (tmp_path / "g.yaml").write_text(
        "nodes: [{name: x, type: data}, {name: s, type: hcomallreduce}, {name: m, type: myOp}]"
    )
    nodes = read_graph(tmp_path / "g.yaml").models[0].nodes
    assert [node.type for node in nodes] == ["Data", "HcomAllReduce", "myOp"]
