import { createRoot } from "react-dom/client";
import { ACCOUNTS, SHOPS, account, shop, user } from "./api.js";
import { Customer } from "./Customer.jsx";
import { Supervisor } from "./Supervisor.jsx";
import "./style.css";

function App() {
  return (
    <div className={`app ${shop}`}>
      <header>
        <h1>
          {SHOPS[shop]} <span>Support</span>
        </h1>
        <label className="demo" title="There is no password: anybody can be anybody.">
          Demo sign-in
          <select value={account} onChange={(event) => location.assign(`?as=${event.target.value}`)}>
            {ACCOUNTS.map((name) => {
              const [shop, user] = name.split(".");
              return (
                <option key={name} value={name}>
                  {SHOPS[shop]}: {user}
                </option>
              );
            })}
          </select>
        </label>
      </header>
      {user === "supervisor" ? <Supervisor /> : <Customer />}
    </div>
  );
}

createRoot(document.getElementById("root")).render(<App />);
