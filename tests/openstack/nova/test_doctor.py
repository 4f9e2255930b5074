from moorage.openstack.nova.doctor import examine
from tests.openstack.nova.captures import CELL


def problems(cloud):
    return {subject: verdict for subject, verdict, _ in examine(cloud.conf) if verdict != "ok"}


def test_the_doctor_names_what_stands_in_the_way(cloud):
    assert problems(cloud) == {}
    cloud.insert("api", "flavors", id=1, name="pinned")
    cloud.insert("api", "flavor_extra_specs", flavor_id=1, key="hw:cpu_policy", value="dedicated")
    cloud.sql(CELL, "DROP TABLE services")
    assert problems(cloud) == {"flavor pinned": "unsupported", f"cell {CELL}": "unreachable"}


def test_an_awkward_password_matters_only_to_a_template_and_is_not_quoted(cloud):
    cloud.conf.set_override("connection", "mysql+pymysql://nova:se/cret@db/nova", "database")
    assert problems(cloud) == {}
    cloud.sql("api", "UPDATE cell_mappings SET database_connection = '{scheme}://{port}/cell'")
    [words] = [words for subject, _, words in examine(cloud.conf) if subject == f"cell {CELL}"]
    assert words.startswith("A cell's URL cannot be filled in")
