import json
from pathlib import Path

import gradio as gr


def count(title, language, copies, text):
    words = len(Path(text).read_text().split())
    Path("saved.json").write_text(json.dumps([title, language, copies, words]))
    return f"{title} has {words} words"


fields = [
    gr.Textbox(label="Title"),
    gr.Dropdown(["English", "French"], label="Language"),
    gr.Slider(1, 20, step=1, label="Copies"),
    gr.File(label="Text"),
]
gr.Interface(count, fields, gr.Textbox(label="Result")).launch()
