import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
import transformers as hf

from benchmarks import contenders, inputs, serving
from benchmarks.gpu_check.journal import END, Journal
from benchmarks.gpu_check.report import report
from benchmarks.gpu_check.supervisor import supervise
from benchmarks.harness import Remote, Timed, require_same_tokens
from benchmarks.peers import Transformers
from benchmarks.shapes import make_checkpoint
from benchmarks.works import GPU_SHAPES, PEERS, table, video_frames
from tests.engines import needs_vllm
from tests.oracles import Asking, Seeing

ROOT = Path(__file__).parents[1]


def test_runs_of_different_lengths_are_not_compared():
    require_same_tokens("close enough", [Timed(1, 100), Timed(2, 104)], tolerance=0.05)
    with pytest.raises(SystemExit, match=r"different numbers of tokens: \[64, 63\]"):
        require_same_tokens("some work", [Timed(1, 64), Timed(2, 63)])


@pytest.mark.parametrize(
    ("shape", "millions"), [("qwen-2b", 2128), ("whisper-turbo", 809), ("whisper-large", 1543)]
)
def test_a_shape_has_as_many_parameters_as_its_model(shape, millions, tmp_path):
    config = hf.AutoConfig.from_pretrained(make_checkpoint(shape, tmp_path, weights=False))
    with torch.device("meta"):
        model = getattr(hf, config.architectures[0])(config)
    assert round(model.num_parameters() / 1e6) == millions


@pytest.mark.slow
def test_the_long_video_comes_to_8000_tokens(tmp_path):
    family = inputs.family_of(make_checkpoint("qwen-2b", tmp_path, weights=False))
    video = inputs.video(tmp_path / "video.mp4", (512, 512), 10)
    for detail in ("low", "high"):
        prompt = inputs.prompt_for(family, [video], frames=video_frames(gpu=True), detail=detail)
        assert 8000 <= len(prompt.token_ids) < 8300


@pytest.mark.parametrize(("card_gib", "engine_rounds"), [(0, 10), (22, 7), (79, 2), (139, 1)])
def test_engines_start_together_as_far_as_the_card_holds_them(card_gib, engine_rounds):
    trials = serving.trials_of(GPU_SHAPES, gpu=True)
    rounds = serving.in_rounds(trials, card_gib)
    assert sorted(str(trial) for each in rounds for trial in each) == sorted(map(str, trials))
    for together in rounds[:engine_rounds]:
        processes = {trial.process for trial in together}
        needed = sum(contenders.engine_gib(shape) for shape, _ in processes)
        assert needed <= card_gib or len(processes) == 1
        are_peers = [trial.contender in PEERS for trial in together]
        assert are_peers == sorted(are_peers)
    for alone in rounds[engine_rounds:]:
        assert {trial.contender for trial in alone} in ({"transformers"}, {"faster-whisper"})


@pytest.mark.parametrize("shape", ["vlm-toy", "qwen-toy"])
def test_the_rescoring_peer_reads_a_prompt_as_the_processor_would(shape, tmp_path):
    model, tokens = make_checkpoint(shape, tmp_path, weights=True), [300, 301, 302]
    if shape == "vlm-toy":
        files = [inputs.IMAGE, inputs.photo(tmp_path / "photo.jpg", (512, 512))]
        oracle = Seeing("What?", *files, model_id=model)
    else:
        files = [inputs.VIDEO]
        oracle = Asking(model, "What?", *files, frames=2)
    prompt = inputs.prompt_for(inputs.family_of(model), files, prompt="What?", frames=2)
    found = Transformers(model, "float32").rescore(prompt, tokens)
    assert found == pytest.approx(oracle.rescore(tokens), abs=1e-3)


def test_a_remote_object_outlives_a_failed_call():
    remote = Remote(dict)
    with pytest.raises(KeyError):
        remote.call("pop", "key")
    remote.call("setdefault", "key", 7)
    assert remote.call("pop", "key") == 7
    remote.close()


def test_a_table_shows_what_has_been_timed_so_far():
    times = {
        ("width 5", "mmbeam"): Timed(0.3, 64),
        ("width 5", "greedy"): Timed(0.25, 64),
        ("width 5", "vLLM"): Timed(6, 64),
        ("width 5", "transformers"): Timed(2.4, 64),
        ("width 16", "mmbeam"): Timed(0.4, 64),
        ("width 16", "vLLM"): Timed(8, 64),
    }
    assert table("whisper-large", True, times).rows == [
        ["width 5", "0.30 s", "1.20", "8.00", "6.00 s", "2.40 s"],
        ["width 16", "0.40 s", "-", "-", "8.00 s", "-"],
    ]


def test_a_journal_loses_only_the_line_that_was_being_written(tmp_path):
    journal = Journal(tmp_path / "results.jsonl", "setup")
    journal.add("tests", "first", "passed")
    journal.add("tests", "torn", "passed")
    journal.path.write_text(journal.path.read_text()[:-20])
    journal.add("tests", "third", "failed", "the cause")
    assert list(journal.results("tests")) == ["first", "third"]
    page = report(journal, ["tests", "server"], gpu=True)
    assert "| tests | unfinished | 1 | 1 | 0 |\n| server | not run | 0 | 0 | 0 |" in page
    assert "the cause" in page


def test_a_retry_forgets_only_this_setups_failures(tmp_path):
    old, new = (Journal(tmp_path / "results.jsonl", setup) for setup in ("old", "new"))
    for journal in (old, new):
        assert journal.entries() == []
        journal.add("tests", "good", "passed")
        journal.add("tests", "bad", "failed")
        journal.add("tests", END, "passed")
    new.forget_failures("tests")
    assert list(new.results("tests")) == ["good"]
    assert list(old.results("tests")) == ["good", "bad", END]


@pytest.mark.parametrize(
    ("seconds", "patience", "then", "ending"),
    [
        (2, 60, "sleep 60", "cut off"),
        (60, 2, "sleep 60", "stalled"),
        (60, 60, "sleep 2; exit 5", 5),
    ],
)
def test_a_step_leaves_no_process_behind(seconds, patience, then, ending, tmp_path):
    command, log = ["sh", "-c", f"sleep 60 & echo $!; {then}"], tmp_path / "log"
    assert supervise(command, log, lambda: False, time.monotonic() + seconds, patience) == ending
    engine = int(log.read_text())
    assert not psutil.pid_exists(engine) or psutil.Process(engine).status() == psutil.STATUS_ZOMBIE


def gpu_check(*arguments, **environment):
    """With this interpreter, whichever the script would choose."""
    command = [sys.executable, "-m", "benchmarks.gpu_check", *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=ROOT, env=os.environ | environment, stdout=-1, stderr=-2, text=True
    )


def test_the_gpu_check_never_takes_the_cpu_for_a_gpu(tmp_path):
    check = gpu_check("--folder", tmp_path, CUDA_VISIBLE_DEVICES="")
    assert "finds no GPU" in check.communicate()[0]
    assert check.returncode == 1


@needs_vllm
@pytest.mark.slow
def test_the_gpu_check_resumes_where_it_was_cut_off(tmp_path):
    arguments, out = (
        ("--rehearse", "--minutes", 50, "--folder", tmp_path / "kept"),
        tmp_path / "out",
    )
    for step in ("tests", "server", "benchmark"):
        check = gpu_check(*arguments, OUT=str(out))
        first = next(line for line in check.stdout if line.startswith(f"passed  {step}: "))
        check.terminate()
        assert "unfinished" in check.communicate()[0]
        assert check.returncode == 3
        assert first.split(": ", 1)[1].split("  ")[0].strip() in (out / "results.jsonl").read_text()
    check = gpu_check(*arguments, OUT=str(out))
    print(check.communicate()[0])
    assert check.returncode == 0
    entries = [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]
    names = [(entry["step"], entry["name"]) for entry in entries]
    assert len(names) == len(set(names))
    assert {("server", "health"), ("server", "video, rescored")} <= set(names)
    assert "| Times unsteered |" in (out / "report.md").read_text()


@needs_vllm
@pytest.mark.slow
def test_the_serving_suite_runs_every_contender():
    command = "-m benchmarks --suites serving --repeats 1"
    printed = subprocess.check_output([sys.executable, *command.split()], cwd=ROOT, text=True)
    print(printed)
    assert "| vLLM | transformers | faster-whisper |" in printed
    assert sum(" s | " in line for line in printed.splitlines()) == 15
