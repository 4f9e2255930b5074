from tests.servers.openstack.scenarios import Scenarios


class TestOnTheFakeCloud(Scenarios):
    pass
