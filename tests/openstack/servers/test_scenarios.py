from tests.openstack.servers.scenarios import Scenarios


class TestOnTheFakeCloud(Scenarios):
    pass
