"""Labels, constraints, lists of nodes, and nodes of one's own."""

import pytest
from harness import gate


def nodes_of(muster, *options):
    return sorted(
        line[line.index("] ") + 2 :]
        for line in muster.run(*options, sh="echo $MUSTER_NODE").stdout.splitlines()
    )


def test_constraints_go_by_labels(muster):
    muster("node", "label", "node-[1-3]", "ib", "rack=a")
    muster("node", "label", "node-3", "rack=b", "ib-")
    assert [node["labels"] for node in muster.json("nodes")][2:] == [{"ib": "", "rack": "a"}, {"rack": "b"}]
    assert nodes_of(muster, "-N", 2, "--constraint", "IB&rack=a") == ["node-1", "node-2"]
    assert nodes_of(muster, "-N", 2, "-C", "b|!rack") == ["node-0", "node-3"]
    assert "it may use 2 of 4 nodes" in muster("submit", "-N", 3, "-C", "ib", "--", "true", status=2).stderr
    job = muster.submit("-C", "new", "--wait-for-nodes", sh="true")
    muster("node", "label", "node-0", "new")
    muster("wait", job)


def test_a_nodelist_is_kept_to_or_included(muster):
    assert nodes_of(muster, "--nodelist", "node-[1,3]") == ["node-1", "node-3"]
    assert nodes_of(muster, "-N", 1, "-w", "node-2,node-3") == ["node-2"]
    assert nodes_of(muster, "-N", 3, "-w", "node-3", "--exclude", "node-0") == ["node-1", "node-2", "node-3"]
    assert nodes_of(muster, "--replicas", 2, "-w", "node-[2-3]") == ["node-2", "node-3"]
    spec = muster.write("job.yaml", "command: echo $MUSTER_NODE\nexclude: [node-0, node-1]\n")
    assert muster("run", spec).stdout == "[node-0] node-2\n"


def test_an_exclusive_job_shares_no_node(muster):
    small = muster.submit("-w", "node-0", sh=gate("small"))
    alone = muster.submit("-w", "node-0", "--exclusive", "--replicas", 2, sh=gate("alone"))
    assert muster.json("show", alone)["reason"] == "RESOURCES"
    muster.touch("small")
    muster("wait", small, alone, "--until", "running")
    later = muster.submit("-w", "node-0", sh="true")
    assert muster.json("show", later)["reason"] == "RESOURCES"
    muster.touch("alone")
    muster("wait", later)
    assert muster.run("--exclusive", sh="echo $MUSTER_CPUS").stdout == "[node-0] 8\n"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("-C a100", "meets the constraint 'a100'"),
        ("-C a&(b", "is not a constraint"),
        ("-C [a*2]", "brackets or counts"),
        ("-w node-9", "there is no node 'node-9'"),
        ("-x node-9", "there is no node 'node-9'"),
        ("-w node-[3-1]", "is not a list of nodes"),
        ("-w n[1-99999999999]", "more than 8192 nodes"),
        ("-w node-1 -x node-1", "both in nodelist and in exclude"),
        ("-x node-[0-3]", "every node is excluded"),
    ],
)
def test_what_no_node_could_meet_is_refused(muster, options, words):
    assert words in muster("submit", *options.split(), "--", "true", status=2).stderr
