import { useState } from "react";
import { createRoot } from "react-dom/client";
import {
  Autocomplete, Button, Checkbox, Dialog, DialogActions, DialogTitle, FormControlLabel,
  List, ListItem, MenuItem, Slider, Snackbar, TextField,
} from "@mui/material";
import { root, saves } from "./save.js";

let state;

function Party() {
  const [party, setParty] = useState({ guests: ["Ann", "Bob", "Cy"], room: "Hall", volume: 10 });
  const [asking, setAsking] = useState(false);
  const [told, setTold] = useState(false);
  const set = (change) => setParty({ ...party, ...change });
  state = party;
  const book = () => {
    set({ booked: true });
    setAsking(false);
    setTold(true);
  };
  return (
    <div style={{ width: 400 }}>
      <List>
        {party.guests.map((guest, at) => (
          <ListItem key={at}>
            <Button onClick={() => set({ guests: party.guests.toSpliced(at, 1) })}>Drop {guest}</Button>
          </ListItem>
        ))}
      </List>
      <TextField select label="Room" value={party.room} onChange={(event) => set({ room: event.target.value })}>
        {["Hall", "Garden"].map((room) => <MenuItem key={room} value={room}>{room}</MenuItem>)}
      </TextField>
      <Autocomplete
        options={["Lima", "Lisbon", "Oslo"]}
        onChange={(_, city) => set({ city })}
        renderInput={(field) => <TextField {...field} label="City" />}
      />
      <Slider aria-label="Volume" value={party.volume} onChange={(_, volume) => set({ volume })} />
      <FormControlLabel label="Catering" control={<Checkbox onChange={(_, catering) => set({ catering })} />} />
      <Button onClick={() => setAsking(true)}>Book</Button>
      <Dialog open={asking}>
        <DialogTitle>Book the party?</DialogTitle>
        <DialogActions><Button onClick={book}>Confirm</Button></DialogActions>
      </Dialog>
      <Snackbar open={told} autoHideDuration={2500} onClose={() => setTold(false)} message="Booking 4711 is made" />
    </div>
  );
}

createRoot(root).render(<Party />);
saves(() => state);
