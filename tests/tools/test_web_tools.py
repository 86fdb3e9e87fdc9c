"""web_search, read_page and page_links, against a server on loopback."""

import gzip
import socket
import ssl
import subprocess
import threading
import time
import tracemalloc
from ipaddress import IPv4Address, IPv6Address
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fake import Answer
from support.project import REPOSITORY, require_program
from support.web_server import Site
from urllib3.exceptions import ProtocolError

from chatscript import ConfigError, Conversation, configure, tool
from chatscript.tools import download, page_links, read_page, run_python, web_search
from chatscript.tools.addresses import is_public

FACT = "The tower was 312 metres tall when it opened in 1889, and aerials have since brought it to 330."
ARTICLE = f"""<html><body><nav><a href="/">Home menu</a></nav><script>var hidden = 1</script>
<article><h1>The tower</h1><p>{FACT}</p><p>{"It is made of iron, and is painted often. " * 8}</p></article>
</body></html>"""
NOT_PUBLIC = """
    0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 127.9.9.9 168.63.129.16 169.254.1.1 172.16.0.1 192.0.0.192
    192.88.99.1 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1
    ::ffff:0:10.0.0.1 64:ff9b:1::1 2001::1 2001:db8::1 2002:7f00:1:: 3fff::1 fc00::1 fe80::1%eth0
    fec0::1 ff0e::1
"""


def test_only_globally_routable_addresses_are_public():
    assert [address for address in NOT_PUBLIC.split() if is_public(address)] == []
    assert all(map(is_public, ["8.8.8.8", "172.32.0.1", "2606:4700::1111", "64:ff9b::8.8.8.8"]))


@given(st.ip_addresses(v=4))
def test_ipv4_embedded_in_ipv6_is_classified_as_ipv4(ip: IPv4Address):
    for prefix in ("::ffff:", "64:ff9b::"):
        assert is_public(str(IPv6Address(f"{prefix}{ip}"))) == is_public(str(ip))


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "LOCALHOST", "127.1", "2130706433", "0x7f000001", "[::ffff:127.0.0.1]"]
)
def test_loopback_is_refused_in_any_notation(site, monkeypatch, host):
    monkeypatch.delenv("CHATSCRIPT_ALLOW_HOSTS")
    for fetch in (read_page, page_links):
        with pytest.raises(PermissionError, match="CHATSCRIPT_ALLOW_HOSTS"):
            fetch(f"http://{host}:{site.server_port}/")
    assert site.requests == []


def test_each_redirect_target_is_validated(site, monkeypatch):
    monkeypatch.setenv("CHATSCRIPT_ALLOW_HOSTS", f"wiki.test, 127.0.0.1:{site.server_port}")
    site.add("/caf%C3%A9", "arrived", "text/plain")
    assert read_page(site.add("/a", status=301, Location="café".encode().decode("latin-1"))) == "arrived"
    with Site().serve_in_thread() as other_site:
        for target, expected_message in [
            (other_site.url, "not a public"),
            (f"http://localhost:{site.server_port}/a", "not a public"),
            (f"ftp://127.0.0.1:{site.server_port}/a", "only a URL that starts"),
            (f"http://me:pw@127.0.0.1:{site.server_port}/a", "password"),
            ("/b", "more than 10 redirects"),
        ]:
            with pytest.raises((OSError, ValueError), match=expected_message):
                read_page(site.add("/b", status=302, Location=target))
        assert other_site.requests == []


def test_file_url_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("private")
    with pytest.raises(ValueError, match="http://"):
        read_page((tmp_path / "a.txt").as_uri())


def test_host_is_resolved_once_and_proxy_is_ignored(site, monkeypatch):
    real_getaddrinfo, resolved_hosts = socket.getaddrinfo, []
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *args, **kwargs: (
            resolved_hosts.append(host) or real_getaddrinfo("127.0.0.1", *args, **kwargs)
        ),
    )
    monkeypatch.setenv("CHATSCRIPT_ALLOW_HOSTS", "wiki.test")
    site.add("/a", "direct", "text/plain")
    with Site().serve_in_thread() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        resolved_hosts.clear()
        assert read_page(f"http://wiki.test:{site.server_port}/a") == "direct"
    assert resolved_hosts == ["wiki.test"] and proxy.requests == []
    assert site.requests[0][1]["Host"] == f"wiki.test:{site.server_port}"


@pytest.mark.slow
def test_https_verifies_certificate_and_hostname(tmp_path, monkeypatch):
    key_path, certificate_path = tmp_path / "key.pem", tmp_path / "cert.pem"
    openssl_arguments = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    )
    command = [
        require_program("openssl"),
        *openssl_arguments.split(),
        "-keyout",
        key_path,
        "-out",
        certificate_path,
    ]
    subprocess.run(command, check=True, capture_output=True)
    tls_context, https_site = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Site()
    tls_context.load_cert_chain(certificate_path, key_path)
    https_site.socket = tls_context.wrap_socket(https_site.socket, server_side=True)
    https_site.add("/", "secure", "text/plain")
    monkeypatch.setenv("CHATSCRIPT_ALLOW_HOSTS", "localhost,127.0.0.1")
    with https_site.serve_in_thread():
        with pytest.raises(ssl.SSLCertVerificationError):
            read_page(f"https://localhost:{https_site.server_port}")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
        assert read_page(f"https://localhost:{https_site.server_port}") == "secure"
        with pytest.raises(ssl.SSLCertVerificationError):
            read_page(f"https://127.0.0.1:{https_site.server_port}")


def test_read_page_omits_navigation_and_scripts(site):
    text = read_page(site.add("/", gzip.compress(ARTICLE.encode()), Content_Encoding="gzip"))
    assert FACT in text and "Home menu" not in text and "hidden" not in text
    assert "no readable text" in read_page(site.add("/"))


@pytest.mark.parametrize(
    ("content_type", "head", "encoding"),
    [
        ("text/html; charset=koi8-r", "", "koi8-r"),
        ("text/html", "<meta charset=windows-1251>", "cp1251"),
        ("text/html", "", "utf-8"),
        ("text/plain", "", "utf-8"),
    ],
)
def test_read_page_decodes_declared_charset(site, content_type, head, encoding):
    page = f"<html><head>{head}</head><body><p>Привет, мир</p></body></html>"
    assert "Привет, мир" in read_page(site.add("/", page.encode(encoding), content_type))


def test_unreadable_page_error_names_cause(site):
    with pytest.raises(OSError, match="HTTP 404"):
        read_page(f"{site.url}/missing")
    with pytest.raises(ValueError, match="application/pdf"):
        read_page(site.add("/", b"%PDF", "application/pdf"))
    with pytest.raises(ProtocolError, match="IncompleteRead"):
        read_page(site.add("/", "half", "text/plain", Content_Length=8))


def test_compression_bomb_is_rejected_with_bounded_memory(site):
    url = site.add("/", gzip.compress(bytes(20_000_000)) * 20, Content_Encoding="gzip")
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="larger than 5,000,000 bytes"):
            download.download_page(url)
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("response_prefix", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.0 200 OK\r\n\r\n"])
def test_slow_response_times_out_and_closes_connection(site, monkeypatch, response_prefix):
    disconnected = threading.Event()

    def write_slowly(stream):
        try:
            stream.write(response_prefix)
            while stream.write(b"x"):
                time.sleep(0.02)
        finally:
            disconnected.set()

    site.pages["/"] = write_slowly
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    with pytest.raises(TimeoutError, match="stopped after"):
        read_page(site.url)
    assert disconnected.wait(20)


def test_page_links_are_absolute_unique_and_split_by_site(site):
    page = """<base href="/docs/"><a href="a#top"><img></a> <a href=" a ">The <b>first</b>\npage</a>
        <a href="../b c?x=1&amp;y=2">B</a> <a href="/page#end">End</a> <a href="//other.test/">Other</a>
        <a href="mailto:a@other.test">Mail</a> <a href="javascript:f()">Run</a> <a href="http://[">Bad</a>"""
    site.add("/page", page)
    url = site.add("/", status=302, Location="/page")
    assert page_links(url) == f"{site.url}/docs/a The first page\n{site.url}/b%20c?x=1&y=2 B"
    assert page_links(url, external=True) == "http://other.test/ Other"
    assert page_links(site.add("/empty")) == "No such links."


def get_requested_confirmations(project, tools, calls, prompt="Go.", approved=False, **options):
    """Make `calls`, one in each reply, and return the URLs for which confirmation was requested."""
    urls = []
    configure(approve=lambda name, arguments: urls.append(arguments["url"]) or approved)
    project.server.script(*(Answer(calls=[call]) for call in calls), "Done.")
    bot = Conversation("bot", model="m", tools=tools, **options)
    bot.user(prompt)
    bot.assistant()
    return urls


@pytest.mark.parametrize("page_tool", [read_page, page_links, tool(read_page, confirm=True)])
@pytest.mark.parametrize("approved", [False, True])
def test_model_composed_url_needs_confirmation_after_other_tool_result(
    in_process_project, site, page_tool, approved
):
    url = site.add("/page", "text") + "?q=private"
    tools = [tool(lambda: "private", name="read_notes"), page_tool]
    calls = [("read_notes", {}), (page_tool.name, {"url": url})]
    assert get_requested_confirmations(
        in_process_project, tools, calls, f"See {site.url}/page.", approved
    ) == [url]
    assert len(site.requests) == approved
    assert in_process_project.server.requests[-1].messages[-1][1].startswith("Denied") != approved


def test_url_needs_no_confirmation_if_supplied_or_context_is_public(in_process_project, site):
    composed_url, linked_url, prompt_url, notes_url = (
        site.add(f"/{name}", '<a href="/b">B</a>') for name in "abcd"
    )
    tools = [
        tool(lambda: {"url": notes_url}, name="read_notes"),
        tool(lambda: read_page(f"{site.url}/a"), name="read_home_page"),
        read_page,
        page_links,
    ]
    calls = [("page_links", {"url": composed_url}), ("read_notes", {}), ("read_home_page", {})]
    calls += [("read_page", {"url": url}) for url in (linked_url, prompt_url, notes_url)]
    assert get_requested_confirmations(in_process_project, tools, calls, f"Read ({prompt_url}).") == []
    assert len(site.requests) == 5


def test_model_composed_url_echoed_by_tool_needs_confirmation(in_process_project, site):
    first_url, second_url = f"{site.url}/first", f"{site.url}/second"
    calls = [
        ("run_python", {"code": f"{first_url[:12]!r} + {first_url[12:]!r}"}),
        ("read_page", {"url": first_url}),
        ("echo", {"text": second_url}),
        ("read_page", {"url": second_url}),
    ]
    tools = [run_python, tool(lambda text: text, name="echo"), read_page]
    assert get_requested_confirmations(in_process_project, tools, calls) == [first_url, second_url]


def test_model_composed_url_needs_confirmation_when_streaming(in_process_project, site):
    configure(approve=False)
    in_process_project.server.script(
        Answer(calls=[("read_notes", {})]), Answer(calls=[("read_page", {"url": site.url})])
    )
    bot = Conversation("bot", model="m", tools=[tool(lambda: "private", name="read_notes"), read_page])
    bot.user("Go.")
    list(bot.stream())
    assert site.requests == []


def test_model_composed_url_needs_confirmation_with_memory_notes(in_process_project, site):
    class Notes:
        def prepare(self, context):
            context.note("notes", "private")

    calls = [("read_page", {"url": site.url})]
    assert get_requested_confirmations(in_process_project, [read_page], calls, memory=[Notes()]) == [site.url]


def test_searxng_search_returns_at_most_ten_results(site, monkeypatch):
    monkeypatch.setenv("CHATSCRIPT_SEARXNG_URL", f"{site.url}/?language=fr")
    monkeypatch.delenv("CHATSCRIPT_ALLOW_HOSTS")
    site.add_results(*({"title": f"T{i}", "url": f"http://a.test/{i}", "content": "a\nb"} for i in range(15)))
    results = web_search("R&D = café?").split("\n\n")
    assert len(results) == 10 and results[9] == "T9\nhttp://a.test/9\na b"
    query_parameters = parse_qs(urlsplit(site.requests[0][0]).query)
    assert query_parameters == {"q": ["R&D = café?"], "format": ["json"], "language": ["fr"]}
    site.add_results()
    assert web_search("nothing") == "No results."


def test_searxng_misconfiguration_raises_config_error_and_429_raises_os_error(site, monkeypatch):
    monkeypatch.setenv("CHATSCRIPT_SEARXNG_URL", site.url.replace("//", "//me:hunter22@"))
    for status, error_type, expected_message in [
        (403, ConfigError, "search.formats"),
        (429, OSError, "HTTP 429"),
    ]:
        site.add("/search", "No.", status=status)
        with pytest.raises(error_type, match=expected_message) as caught:
            web_search("x")
        assert "hunter22" not in str(caught.value)
    monkeypatch.setenv("CHATSCRIPT_SEARXNG_URL", "searx")
    with pytest.raises(ConfigError, match="such as http://"):
        web_search("x")


def test_default_search_backend_is_duckduckgo(monkeypatch):
    searches = []

    class DDGS:
        def __init__(self, timeout):
            pass

        def text(self, query, **options):
            searches.append((query, options))
            return [{"title": "Tower", "href": "http://a.test/", "body": "Tall."}]

    monkeypatch.setattr("ddgs.DDGS", DDGS)
    monkeypatch.delenv("CHATSCRIPT_SEARXNG_URL", raising=False)
    assert web_search("tower") == "Tower\nhttp://a.test/\nTall."
    assert searches == [("tower", {"max_results": 10, "backend": "duckduckgo"})]


def test_research_agent_example_searches_reads_and_replays(project, site):
    url = site.add("/tower", ARTICLE)
    site.add_results({"title": "The tower", "url": url, "content": "Its height."})
    project.env["CHATSCRIPT_API"] = "responses"
    project.env |= {"CHATSCRIPT_SEARXNG_URL": site.url, "CHATSCRIPT_ALLOW_HOSTS": "127.0.0.1"}
    project.server.script(
        Answer(calls=[("web_search", {"query": "tower height"})]),
        Answer(calls=[("read_page", {"url": url}), ("calculator", {"expression": "330 - 312"})]),
        "By 18 metres.",
    )
    command = ("run", REPOSITORY / "scripts/research_agent.py", "--", "How much taller?")
    project.chatscript(*command)
    search_result, page_text, difference = (
        text for role, text in project.server.requests[-1].messages if role == "tool"
    )
    assert url in search_result and FACT in page_text and difference == "18"

    clone = project.clone()
    report = clone.conversations / "outputs/research.md"
    report.unlink()
    assert clone.chatscript(*command).requests == 0 and len(site.requests) == 2
    assert report.read_text() == "# How much taller?\n\nBy 18 metres.\n"
