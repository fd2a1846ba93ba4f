import pytest


def pytest_addoption(parser):
    parser.addoption("--rewrite", action="store_true", help="rewrite the golden files and generated docs")
    parser.addoption("--no-skips", action="store_true", help="fail where a test would be skipped")


@pytest.fixture(autouse=True)
def _isolate_test(monkeypatch, tmp_path):
    """Each test runs in its own directory, at 80 columns."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.delenv("NO_COLOR", raising=False)


@pytest.fixture
def same_as_file(request):
    def assert_file_content(path, text):
        if request.config.getoption("--rewrite"):
            path.write_text(text, encoding="utf-8")
        assert text == path.read_text(encoding="utf-8"), "if the change is intended, run pytest --rewrite"

    return assert_file_content


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter.stats.get("skipped"):
        reporter.write_line("\nSome tests were skipped, and --no-skips forbids that.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
