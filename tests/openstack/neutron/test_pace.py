def test_paced_moves_list_no_agent_again_until_they_end(make_site, monkeypatch):
    site = make_site("ab", routers="a " * 12)
    site.app.call("drain_agent", host="a", rate=1)
    site.run(2)
    listings, answer = [], site.neutron.answer

    def noting(method, path, *rest):
        listings.extend([path] if method == "GET" and "l3-routers" in path else [])
        return answer(method, path, *rest)

    monkeypatch.setattr(site.neutron, "answer", noting)
    site.run(6)
    assert (listings, site.loads()) == ([], [3, 9])

    for number in range(3):
        site.neutron.create(f"new{number}", "b")
    site.run(6)
    assert site.loads() == [0, 15]
    assert site.mirrors_neutron()
