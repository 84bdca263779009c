import pytest

from engine import Refusal
from mmbeam_ui.batch.jobs import Setting, plan
from mmbeam_ui.batch.manifest import read_manifest

ROWS = [
    {"media": "a.wav", "reference": 'Très "bien", oui', "max_tokens": "9"},
    {"media": "b c.wav", "reference": "no"},
]
CLEAN = 'media,reference,max_tokens\na.wav,"Très ""bien"", oui",9\nb c.wav,no,\n'
LINES = (
    '{"media": "a.wav", "reference": "Très \\"bien\\", oui", "max_tokens": "9"}\n'
    '{"media": "b c.wav", "reference": "no"}\n'
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="m.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_manifest(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.csv", CLEAN),
        ("m.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("m.csv", CLEAN.replace("\n", "\r").rstrip()),
        ("m.csv", "Clips for May,,\n\n" + CLEAN.replace("\n", ",,\n\n,,\n")),
        ("m.csv", CLEAN.replace("media,reference,max_tokens", ' Media , "REFERENCE",Max Tokens')),
        ("m.csv", 'sep=;\nmedia;reference;max-tokens\na.wav;"Très ""bien"", oui";9\nb c.wav;no'),
        ("m.txt", 'media\treference\tmax_tokens\na.wav\tTrès "bien", oui\t9\nb c.wav\tno\t\n'),
        ("m.jsonl", LINES),
        ("m.txt", "\ufeff\n" + LINES.replace("\n", "\r\n\r\n").replace("media", "Media")),
        ("m.json", f"[\n{LINES.replace('}', '},', 1)}]"),
    ],
)
def test_a_manifest_as_people_save_it(read, name, content):
    assert [(row.fields, row.problem) for row in read(content, name).rows] == [
        (row, None) for row in ROWS
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("media\na.wav".encode("utf-16-le"), "as UTF-16 does"),
        ("", "nothing to decode"),
        ("media,reference\n", "nothing to decode"),
        ("file,text\na.wav,hi\n", "column named media"),
        ("media,Media\na,b\n", "two columns named media"),
        ('media,reference\na.wav,ok\nb.wav,"open\nc.wav,lost\n', "Line 3 .* unclosed quote"),
        ('{"audio": "a.wav"}', "neither media nor a prompt"),
    ],
)
def test_a_manifest_that_cannot_be_read_names_the_cause(read, content, cause):
    with pytest.raises(Refusal, match=cause):
        read(content)


def test_bad_rows_keep_their_place(read):
    lines = ['{"media": "a"', "7", '{"media": 7}', '{"media": "a\u2028b", "note": NaN}']
    rows = read("\n".join(lines), "m.jsonl").rows
    assert [(row.problem or "")[:6] for row in rows] == ["Line 1", "Line 2", "Line 3", ""]
    assert rows[3].fields == {"media": "a\u2028b", "note": None}
    assert "more cells" in read("media,widths\na.wav,4,8\nb.wav,4").rows[0].problem


def test_cells_hold_lists_and_decimal_commas(read):
    text = 'media;choices;hotwords;margin\na.png|b.png;"[""x|y""]";[\'p\', \'q\'];0,5'
    assert read(text).rows[0].fields == {
        "media": ["a.png", "b.png"],
        "choices": ["x|y"],
        "hotwords": ["p", "q"],
        "margin": "0.5",
    }


def test_numbers_read_as_pandas_and_spreadsheets_write_them(read):
    text = "media;choices;num_beams;diversity_rate\na.png;[1, 2.5];4.0;0,125"
    assert read(text).rows[0].fields == {
        "media": "a.png",
        "choices": ["1", "2.5"],
        "num_beams": "4",
        "diversity_rate": "0.125",
    }
    assert read('{"media": "a.png", "widths": 4.0}', "m.jsonl").rows[0].fields["widths"] == "4"


def test_a_setting_keeps_its_backslashes():
    assert Setting.parse(r"8 regex=\d+#").options == {"widths": "8", "regex": r"\d+#"}


def test_a_folder_gives_its_media_and_the_transcripts_beside_them(tmp_path):
    for name in ("b.wav", "b.txt", "sub/a", ".DS_Store", ".git/x", "out.jsonl", "out.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("hello\n")
    rows = read_manifest(tmp_path, [tmp_path / "out.png"]).rows
    assert [row.fields for row in rows] == [
        {"media": "b.wav", "reference": "hello"},
        {"media": "sub/a"},
    ]


def test_a_setting_overrides_a_row_and_a_row_the_flags(read, tmp_path):
    manifest = read("media,num_beams,language\nclips\\a.wav,2,de\n")
    setting = Setting.parse("20 40 distinct max-tokens=5 'hotwords=New York|Oslo'")
    (job,) = plan(manifest, {"language": "en", "detail": "high"}, [setting], {})
    assert job.files == [tmp_path / "clips" / "a.wav"]
    assert job.options == {
        "widths": "20 40",
        "distinct": True,
        "max_tokens": "5",
        "hotwords": ["New York", "Oslo"],
        "language": "de",
        "detail": "high",
    }
