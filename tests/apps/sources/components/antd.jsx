import { useState } from "react";
import { createRoot } from "react-dom/client";
import { Button, DatePicker, Form, Input, message, Modal, Popconfirm, Select, Switch, Table } from "antd";
import { numbered, root, saves } from "./save.js";

const options = (labels) => labels.map((label) => ({ label, value: label }));
let state;

function Staff() {
  const [staff, setStaff] = useState(["Ann", "Bob", "Cy"].map((name) => ({ name, team: "Sales" })));
  const [adding, setAdding] = useState(false);
  const [form] = Form.useForm();
  state = staff;
  const add = (person) => {
    setStaff([...staff, { ...person, start: person.start.format("YYYY-MM-DD") }]);
    setAdding(false);
    message.success(`${person.name} was hired`);
  };
  const remove = (person) => (
    <Popconfirm title="Are you sure?" onConfirm={() => setStaff(staff.filter((one) => one !== person))}>
      <Button>Remove</Button>
    </Popconfirm>
  );
  const span = (person, at) => ({
    rowSpan: staff[at - 1]?.team === person.team ? 0 : staff.filter((one) => one.team === person.team).length,
  });
  const columns = [
    { title: "Team", dataIndex: "team", onCell: span },
    { title: "Name", dataIndex: "name" },
    { title: "Action", render: remove },
  ];
  return (
    <>
      <Button onClick={() => setAdding(true)}>Hire</Button>
      <Table dataSource={staff} columns={columns} pagination={false} />
      <Modal title="New colleague" open={adding} onOk={form.submit} onCancel={() => setAdding(false)}>
        <Form form={form} onFinish={add}>
          <Form.Item name="name" label="Name"><Input /></Form.Item>
          <Form.Item name="team" label="Team" initialValue="Sales">
            <Select options={options(["Sales", "Support"])} />
          </Form.Item>
          <Form.Item name="desk" label="Desk">
            <Select options={options(numbered(60, (number) => `Desk ${number}`))} />
          </Form.Item>
          <Form.Item name="start" label="Start"><DatePicker /></Form.Item>
          <Form.Item name="remote" label="Remote"><Switch /></Form.Item>
        </Form>
      </Modal>
    </>
  );
}

createRoot(root).render(<Staff />);
saves(() => state);
