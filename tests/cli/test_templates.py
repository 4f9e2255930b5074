"""`template check` shows no hidden value, and refuses what `apply` would refuse."""

import pytest

SECRET = "Hunter2,Swordfish"
HIDDEN = "{get_param: password}"
PART = f"{{str_split: [',', {HIDDEN}, 1]}}"


@pytest.fixture
def check(moorage, tmp_path):
    def run(properties, parameter="hidden: true", *words):
        (file := tmp_path / "t.yaml").write_text(
            "heat_template_version: rocky\n"
            f"parameters: {{password: {{type: string, default: '{SECRET}', {parameter}}}}}\n"
            f"resources: {{vm: {{type: OS::Nova::Server, properties: {{{properties}}}}}}}"
        )
        status, out, err = moorage.run("template", "check", file, "-f", "json", *words)
        assert "hunter2" not in (out + err).lower()
        assert "swordfish" not in (out + err).lower()
        return status, out + err

    return run


@pytest.mark.parametrize(
    "properties",
    [
        f"user_data: {HIDDEN}",
        f"user_data: {{str_replace: {{template: aXb, params: {{X: {PART}}}}}}}",
        f"metadata: {{a: {{repeat: {{for_each: {{X: [{PART}]}}, template: {{X: 1}}}}}}}}",
        f"user_data: {{digest: [md5, {HIDDEN}]}}, admin_pass: {HIDDEN}",
        f"name: {PART}, networks: [{{network: {HIDDEN}}}]",
        f"key_name: {{if: [{{equals: [{PART}, x]}}, {{get_attr: [a, b]}}, {HIDDEN}]}}",
    ],
)
def test_the_result_is_masked(check, properties):
    status, text = check(f"flavor: m, {properties}")
    assert (status, "******" in text) == (0, True)


@pytest.mark.parametrize(
    "properties",
    [
        f"networks: [{{network: n, fixed_ip: {PART}}}]",
        f"networks: [{{allocate_network: {HIDDEN}}}]",
        f"user_data: {{get_param: {PART}}}",
        f"user_data: {{str_split: [',', a, {PART}]}}",
    ],
)
def test_an_error_is_masked(check, properties):
    status, text = check(f"flavor: m, {properties}")
    assert (status, "resource vm" in text, "******" in text) == (1, True, True)


def test_a_constraint_a_flavor_and_an_encrypted_parameter_are_masked(check, tmp_path):
    allowed = "hidden: true, constraints: [allowed_values: [Swordfish]]"
    assert "breaks the constraint allowed_values" in check("flavor: m", allowed)[1]
    (file := tmp_path / "other.yaml").write_text("{}")
    assert "no flavor ******" in check(f"flavor: {PART}", "hidden: true", "--flavors", file)[1]
    file.write_text("encrypted_param_names: [password]")
    assert check(f"flavor: {HIDDEN}", "hidden: false", "-e", file)[0] == 0


def test_only_the_hidden_part_of_a_joined_text_is_masked(check):
    joined = f"{{list_join: [' ', [set, {PART}, now]]}}"
    assert "set ****** now" in check(f"flavor: m, user_data: {joined}")[1]


@pytest.mark.parametrize(
    ("properties", "words"),
    [
        (f"personality: {HIDDEN}", "personality is not supported"),
        (f"user_data: {{get_file: {PART}}}", "******"),
    ],
)
def test_check_refuses_what_apply_would(check, properties, words):
    status, text = check(f"flavor: m, {properties}")
    assert (status, words in text) == (1, True)
