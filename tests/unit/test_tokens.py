import pytest

from noeta_sandbox import ConfigError
from noeta_sandbox.provisioner.settings import ProvisionerSettings
from noeta_sandbox.provisioner.tokens import Tokens
from noeta_sandbox.settings.remote import RemoteSettings


@pytest.fixture(params=["file", "variable"])
def tokens_of(request, monkeypatch, tmp_path):
    def load(text):
        if request.param == "file":
            (tmp_path / "tokens").write_bytes(text.encode())
            monkeypatch.setenv("NOETA_SANDBOX_TOKEN_FILE", str(tmp_path / "tokens"))
        else:
            monkeypatch.setenv("NOETA_SANDBOX_TOKEN", text)
        settings = ProvisionerSettings.load()
        return Tokens(settings.token, settings.token_file)

    return load


def accepted(tokens, *candidates):
    return [each for each in candidates if tokens.accept(f"Bearer {each}")]


def client_token(text):
    return RemoteSettings.load(url="https://provisioner.invalid", token=text).token


def test_a_comment_is_never_a_token(tokens_of):
    tokens = tokens_of("# production\n#\nfirst\n  #retired\n")
    assert accepted(tokens, "# production", "#", "#retired", "retired", "", "first") == ["first"]


def test_tokens_work_as_editors_save_them(tokens_of):
    tokens = tokens_of("\ufefffirst\r\n\r\n  second\t# Zoë's\u2028laptop\r\n\ufeffthird ")
    wanted = ["first", "second", "third"]
    assert accepted(tokens, *wanted, "laptop", "", " ") == wanted


@pytest.mark.parametrize("token", ["dG9rZW4=", "c2VjcmV0cw==", "MZXW6===", "p#s$W=r'd", "a.b-c_d"])
def test_generated_tokens_stay_whole(tokens_of, token):
    assert tokens_of(f"{token}\n").accept(f"Bearer {client_token(token)}")


def test_comments_alone_do_not_start_a_provisioner(tokens_of):
    with pytest.raises(ConfigError, match="without a token"):
        tokens_of("# production\n\n")


@pytest.mark.parametrize(
    "line",
    [
        *("ada hunter2", '"hunter2"', "'hunter2'", "TOKEN=hunter2", "prod=hunter2", "TOKEN="),
        *("[hunter2]", "<hunter2>", "hunter2:", "${hunter2}", "hunter2\u200b"),
    ],
)
def test_a_doubtful_line_is_refused_by_its_number(tokens_of, line):
    with pytest.raises(ConfigError, match="line 3") as caught:
        tokens_of(f"# ours\r\ngood\r\n{line}\r\n")
    assert "hunter2" not in str(caught.value)


def test_utf_16_is_refused(tmp_path):
    (tmp_path / "tokens").write_text("hunter2\r\n", "utf-16")
    with pytest.raises(ConfigError, match=r"line 1 .*save it as UTF-8"):
        Tokens("", tmp_path / "tokens")


def test_a_slip_during_rotation_costs_only_its_line(tmp_path, caplog):
    (file := tmp_path / "tokens").write_text("old\n")
    tokens = Tokens("", file)
    file.write_text('old\n"hunter2"\n')
    assert accepted(tokens, "old", '"hunter2"', "hunter2") == ["old"]
    [message] = caplog.messages
    assert "line 2" in message
    assert "hunter2" not in message


def test_a_client_reads_its_token_by_the_same_rules():
    assert client_token("\ufeff# production\r\nfirst # ours\r\n") == "first"
    for text in ('"hunter2"', "hunter2\nsecond", "#hunter2"):
        with pytest.raises(ConfigError, match=r"^(?!.*hunter2)Bad setting 'token'"):
            client_token(text)
