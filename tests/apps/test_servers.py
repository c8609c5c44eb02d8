"""Apps from PyPI, each with a server that keeps its state."""

import contextlib
import json
import sqlite3

from tests.apps.reader import eventually, saved

DJANGO = """
    django-admin startproject office .
    python manage.py migrate
    python manage.py shell -c "from django.contrib.auth.models import User
User.objects.create_superuser('admin', password='open sesame')
for name in ('ann', 'bob', 'cy'): User.objects.create_user(name)"
    python manage.py runserver --noreload $PORT
"""
JUPYTER = """
    cd work
    jupyter lab --port=$PORT --no-browser --allow-root --IdentityProvider.token= \
        --LabApp.news_url=None --LabApp.extension_manager=readonly \
        --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate
"""
STREAMLIT = """
    streamlit run streamlit_app.py --server.port=$PORT --server.headless=true \
        --server.address=127.0.0.1 --browser.gatherUsageStats=false
"""
GRADIO = "GRADIO_SERVER_PORT=$PORT GRADIO_ANALYTICS_ENABLED=False python gradio_app.py"


def test_django_admin_makes_a_group_and_deletes_a_user(start, workspace):
    page = start(DJANGO, "/admin/auth/group/add/")
    page.type('"Username:"', text="admin")
    assert "sesame" not in page.type('"Password:"', text="open sesame", submit=True)

    page.type('"Name:"', text="Auditors")
    page.type(
        "<select>",
        "Available permissions",
        text="Authentication and Authorization | user | Can view user",
    )
    page.click("Choose selected permissions")
    page.click('"Save"')
    page.read("was added successfully")

    page.click('<a> "Users"')
    page.click("checkbox", "bob")
    page.type("<select>", "Action", text="Delete selected users")
    page.click('<button> "Run"')
    page.click("Yes, I")
    page.read("Successfully deleted 1 user")

    with contextlib.closing(sqlite3.connect(workspace / "db.sqlite3")) as database:
        users = database.execute("SELECT username FROM auth_user ORDER BY 1").fetchall()
        granted = database.execute(
            "SELECT g.name, codename FROM auth_group g, auth_permission p, auth_group_permissions"
            " WHERE g.id = group_id AND p.id = permission_id"
        ).fetchall()
    assert users == [("admin",), ("ann",), ("cy",)]
    assert granted == [("Auditors", "view_user")]


def test_jupyterlab_opens_a_notebook_runs_a_cell_and_saves(start, workspace):
    code = "def area(side):\n    return side * side\n\nprint(area(111))"
    notebook = workspace / "work/reports/areas.ipynb"
    notebook.parent.mkdir(parents=True)
    cell = {"cell_type": "code", "id": "a", "metadata": {}, "source": "old = 1"}
    kernel = {"name": "python3", "display_name": "Python 3"}
    notebook.write_text(
        json.dumps(
            {
                "cells": [cell | {"outputs": [], "execution_count": None}],
                "metadata": {"kernelspec": kernel},
                "nbformat": 4,
                "nbformat_minor": 5,
            }
        )
    )
    page = start(JUPYTER, "/lab")
    page.click("reports", "double-click")
    page.click("areas.ipynb", "double-click")
    page.read("Idle")
    page.type('value="old = 1"', text=code)
    page.click("Run this cell and advance")
    page.read("12321")
    page.click("Save and create checkpoint")

    eventually(lambda: "12321" in notebook.read_text(), "the saved output")
    cell = json.loads(notebook.read_text())["cells"][0]
    assert "".join(cell["source"]) == code
    assert cell["outputs"][0]["text"] == ["12321\n"]


def test_streamlit_reads_a_dataframe_and_places_an_order(start, workspace):
    page = start(STREAMLIT)
    page.read("| Pear | 47 |")
    page.type('"Customer"', text="Ann Lee", submit=True)
    page.click("combobox", "Fruit")
    page.click("option", '"Pear"')
    page.type('range "Crates"', text="70")
    page.click('"Urgent"')
    page.click('"Rail"')
    page.click('"Place order"')
    page.read("The order is placed")

    order = {"customer": "Ann Lee", "fruit": "Pear", "crates": 70, "urgent": True}
    assert saved(workspace) == order | {"carrier": "Rail"}


def test_gradio_takes_an_upload_and_shows_its_result(start, workspace):
    (workspace / "poem.txt").write_text("one two three four five")
    page = start(GRADIO)
    page.type('"Title"', text="Ode")
    page.click('"Language"')
    page.click("option", "French")
    page.type("range", "Copies", text="12")
    page.click("upload")
    page.type("<browser>", "file", text="/workspace/poem.txt")
    page.read("23.0 B")
    page.click('<button> "Submit"')
    page.find('"Result"', "Ode has 5 words")

    assert saved(workspace) == ["Ode", "French", 12, 5]
