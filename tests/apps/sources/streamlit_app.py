import json
from pathlib import Path

import streamlit as st

st.title("Orders")
st.dataframe({"Fruit": ["Apple", "Pear"], "Price": [31, 47]})
order = {
    "customer": st.text_input("Customer"),
    "fruit": st.selectbox("Fruit", ["Apple", "Pear"]),
    "crates": st.slider("Crates", 0, 100, 10),
    "urgent": st.checkbox("Urgent"),
    "carrier": st.radio("Carrier", ["Road", "Rail"]),
}
if st.button("Place order"):
    Path("saved.json").write_text(json.dumps(order))
    st.success("The order is placed")
