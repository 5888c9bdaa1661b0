"""The commands load TLS only when an address asks for it."""

import http.server
import ssl
import threading

import pytest

from tests.certificates import Authority


class NoJobs(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"[]")


@pytest.fixture
def secure(tmp_path):
    """A server's address, and its authority's certificate."""
    authority, context = Authority(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issued = authority.issue("server")
    context.load_cert_chain(issued.certificate, issued.key)
    with http.server.HTTPServer(("127.0.0.1", 0), NoJobs) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}", str(authority.certificate)
        server.shutdown()


def test_a_command_speaks_tls_and_checks_the_certificate(secure, user_of):
    address, authority = secure
    with user_of(STEPPE_ADDR=address, STEPPE_CACERT=authority) as slurm:
        assert "JOBID" in slurm.run("squeue").stdout
        assert "Set STEPPE_CACERT" in slurm.refuse("squeue", env={"STEPPE_CACERT": ""}).stderr
