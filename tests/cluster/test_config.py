"""Settings of `gyre serve` from a file and from the environment."""

import os

import pytest

from harness import run_gyre, wait_until


def get_config_error(tmp_path, text, *flags, **variables):
    """Returns the stderr of `gyre serve`, which must exit with 2, for the config file `text`."""
    (tmp_path / "gyre.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return run_gyre("serve", "--config", "gyre.toml", *flags, exit_code=2, cwd=tmp_path,
                    env=os.environ | variables).stderr.decode()


def test_flags_override_variables_which_override_the_file(cluster):
    first, second = cluster.create_node(), cluster.create_node()
    config_path = cluster.directory / "gyre.toml"
    config_path.write_text(f"""
        data = "{first.data_directory}"
        listen = "{first.address}"
        join = ["{first.address}", "{second.address}"]
        zone = "file"
        weight = 2
    """)
    first.run("serve", env=os.environ | {"GYRE_CONFIG": str(config_path), "GYRE_ZONE": ""})
    second.run("serve", "--config", config_path, "--data", second.data_directory, "--zone", "flag",
               env=os.environ | {"GYRE_LISTEN": second.address, "GYRE_ZONE": "variable",
                                 "GYRE_WEIGHT": "3"})
    first.run_cli("init")
    members = first.get_members()
    assert [(members[node.address]["zone"], members[node.address]["weight"])
            for node in (first, second)] == [("file", 2), ("flag", 3)]


def test_a_file_with_bom_crlf_comments_and_mixed_case_is_accepted(cluster):
    first, second = cluster.create_node(), cluster.create_node()
    data_directory = cluster.directory / "disk #1, left"
    config_path = cluster.directory / "gyre.toml"
    config_path.write_text(f"""\ufeff# Made on Windows.
        DATA\t=\t"{data_directory}"  # Not the other one.
        Listen='{first.address}'

        join = [  # All of them.
          "{first.address}",  # This one.
          # "127.0.0.1:1",
          "{second.address}",
        ]
        zone = "Zürich, #2"
        remove_dead-after = "1h"
        no_hot_key_relief = false
        memory = 300_000_000
        weight = 1.5""", newline="\r\n", encoding="utf-8")
    first.run("serve", "--config", config_path)
    second.start()
    assert first.run_cli_json("init")["nodes"] == 2
    member = first.get_members()[first.address]
    assert (member["zone"], member["weight"]) == ("Zürich, #2", 1.5)
    assert (data_directory / "FORMAT").exists()


@pytest.mark.parametrize("line, expected_message", [
    ('lisen = "127.0.0.1:1"', "line 2: lisen: no such setting; did you mean listen?"),
    ("TLS_CRT = 'a'", "did you mean tls-cert?"),
    ("replicas = 3", "no such setting; choose from data, listen"),
    ("config = 'other.toml'", "no such setting"),
    ("data = 'again'", "line 2: Error while parsing key-value pair: cannot redefine"),
    ("Data = 'again'", "line 1: data: it is also set at gyre.toml, line 2: Data"),
    ("[serve]", "line 2: serve: the file has no sections"),
    ("listen = 127.0.0.1:7400", "line 2: Error while parsing"),
    ("zone = 1.10", "line 2: zone: write its value in quotes"),
    ("zone = ['a', 'b']", "line 2: zone: it takes one value"),
    ('zone = "a\\u0000b"', "line 2: zone: the value contains a NUL"),
    ("insecure = 'no'", "line 2: insecure: write true or false"),
    ("threads = 0", "'0' is not a number from 1 to 64 (see gyre.toml, line 2: threads)"),
    ("memory = '900TB'", "more than this host's"),
    ("threads = 64", "64 event loops need a --memory of at least 4096MiB"),
    ("memory = 512", "at least 192MiB (see gyre.toml, line 2: memory)"),
    ("join = ['db1']", "such as 127.0.0.1:7400 (see gyre.toml, line 2: join)"),
    ("tls-ca = 'no.crt'\ntls-cert = 'no.crt'\ntls-key = 'no.key'", "gyre.toml, line 2: tls-ca"),
])
def test_an_error_names_its_file_and_line(tmp_path, line, expected_message):
    message = get_config_error(tmp_path, f"data = 'node'\n{line}\n")
    assert expected_message in message and "gyre.toml, line" in message
    assert not (tmp_path / "node").exists()


def test_an_unreadable_file_is_not_treated_as_empty(tmp_path):
    assert "UTF-8" in get_config_error(tmp_path, "data = 'node'".encode("utf-16"))
    assert "--data" in get_config_error(tmp_path, "")
    assert b"No such file" in run_gyre("serve", "--config", tmp_path / "none", exit_code=2).stderr
    assert b"Is a directory" in run_gyre("serve", "--config", tmp_path, exit_code=2).stderr


def test_a_boolean_setting_is_overridden_by_a_variable_or_a_flag(tmp_path):
    # With insecure = true, validation continues to the next error, the memory limit.
    text = "data = 'node'\njoin = ['gyre.invalid:7400']\nthreads = 1\nmemory = 1\ninsecure = true"
    assert "192MiB" in get_config_error(tmp_path, text)
    assert "not a loopback" in get_config_error(tmp_path, text, GYRE_INSECURE="false")
    assert "not a loopback" in get_config_error(tmp_path, text,
                                                "--insecure=false", GYRE_INSECURE="1")
    assert "GYRE_INSECURE: write true or false" in get_config_error(tmp_path, text,
                                                                    GYRE_INSECURE="maybe")


def test_an_invalid_variable_is_named(tmp_path):
    message = get_config_error(tmp_path, "data = 'node'", GYRE_WEIGHT="heavy", GYRE_MEMROY="1GB",
                               GYRE_ADDR="127.0.0.1:1", GYRE_TOKEN="secret",
                               GYRE_PORT="tcp://gyre:7400")
    warning, error = message.splitlines()
    assert warning == "Warning: GYRE_MEMROY is ignored; did you mean GYRE_MEMORY?"
    assert error.endswith("(see GYRE_WEIGHT)")
    # A shell that is configured for client commands sets this variable.
    assert "(see GYRE_TLS_CA)" in get_config_error(tmp_path, "data = 'node'", GYRE_TLS_CA="ca.crt")


def test_demo_nodes_do_not_inherit_the_variables(cluster):
    port = cluster.create_node().address.partition(":")[2]
    demo = cluster.start_process("demo", "--nodes", 1, "--port", port,
                                 "--data", cluster.directory / "demo",
                                 env=os.environ | {"GYRE_CONFIG": "none.toml"})
    wait_until(lambda: not demo.is_running or "put greeting" in demo.read_output())
    assert demo.stop() == 0
