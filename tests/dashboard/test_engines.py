"""These tests use the dashboard on a remote engine, which is a mock of Google Batch on loopback."""

import pytest

from tests.dashboard.driving import dashboard

pytestmark = pytest.mark.anyio


async def test_a_key_switches_engine_and_the_header_and_confirmation_name_it(cloud):
    cloud.add("far", "RUNNING", counts={"RUNNING": 1})
    cloud.box.run("true", "near", hold=True)
    async with dashboard(cloud.box) as person:
        await person.is_on("near")
        await person.press("@")
        await person.sees("gcp +google · p/us-central1")
        await person.click("gcp ", times=2)
        await person.is_on("far")
        await person.sees("batch-tui +gcp@p/us-central1")
        await person.press("p")
        await person.sees("gcp cannot hold jobs")
        await person.press("c")
        await person.sees("Cancel 1 far on gcp@p/us-central1", "Note +Google stops its tasks")


async def test_nothing_is_promised_that_the_engine_does_not_do(gcp):
    async with dashboard(gcp.box, engine="gcp") as person:
        await person.sees("gcp@p/us-central1")
        await person.press("u", "=")
        await person.sees("the limits of gcp are set by")
        await person.press("escape", "s", *"true")
        await person.sees("without this folder")
        await person.press("enter")
        await person.is_on("true")
    described = gcp.cli("describe", "true").stdout
    assert "Shell" in described
    assert "Folder" not in described
    assert "captured" not in described


async def test_an_engine_that_fails_leaves_its_rows_marked_stale_and_the_others_working(cloud):
    cloud.add("far", "RUNNING")
    cloud.box.run("true", "near", hold=True)
    async with dashboard(cloud.box, engine="gcp") as person:
        await person.is_on("far")
        cloud.outage = 403
        await person.sees("stale", "403", "far +● running")
        await person.press("@")
        await person.sees("in use")
        await person.press("g", "enter")
        await person.is_on("near")
        await person.sees("live")


async def test_details_show_no_use_that_the_engine_does_not_measure(cloud):
    cloud.add("far", "RUNNING", counts={"RUNNING": 1})
    async with dashboard(cloud.box, engine="gcp") as person:
        await person.is_on("far +● running")
        await person.press("i")
        await person.sees("Tasks +1 running")
        assert "Measured" not in person.text
        assert "asked" not in person.text
        await person.press("escape", "U")
        await person.sees("CPUs", "gcp has given no figures", within="cpu")
        assert "peak" not in person.text


async def test_the_toast_gives_the_reason_when_an_engine_refuses_several_jobs(cloud):
    cloud.add("one", "RUNNING")
    cloud.add("two", "RUNNING")
    cloud.faults += [(":cancel", 400), (":cancel", 400)]
    async with dashboard(cloud.box, engine="gcp") as person:
        await person.sees("one", "two", within="jobs")
        await person.press("*", "c")
        await person.sees("Cancel 2 jobs")
        await person.press("y")
        await person.sees("one:cancel", "two:cancel", "400")
