// Where the credential is kept. Tabs share the local storage, so each remembers whose credential it began with.

/** @import { Tokens } from "./http.js" */

const [TOKEN, REFRESH_TOKEN, HOLDER] = ["harnessd.credential", "harnessd.refresh-token", "harnessd.holder"];

let storage = !sessionStorage.getItem(TOKEN) && localStorage.getItem(TOKEN) ? localStorage : sessionStorage;

/** The person whose data this page has loaded. @type {string | null} */
let holder = null;

/** @param {Storage} from */
function removeTokens(from) {
  from.removeItem(TOKEN);
  from.removeItem(REFRESH_TOKEN);
}

export const credential = {
  token: () => storage.getItem(TOKEN),
  refreshToken: () => storage.getItem(REFRESH_TOKEN),

  holder: () => holder,

  /** Whether someone else has signed in since this page loaded, or its holder has signed out. */
  hasChangedHands: () => holder !== null && storage.getItem(HOLDER) !== holder,

  /**
   * @param {string} person
   * @param {Tokens} tokens
   * @param {Storage} where
   */
  keep(person, tokens, where) {
    removeTokens(sessionStorage);
    removeTokens(where);
    storage = where;
    // The holder goes first, so that no other tab takes these tokens for its own person's.
    credential.nameHolder(person);
    credential.update(tokens);
  },

  /** @param {string} person */
  nameHolder(person) {
    holder ??= person;
    storage.setItem(HOLDER, person);
  },

  /** @param {Tokens} tokens */
  update({ token, refresh_token }) {
    if (refresh_token) storage.setItem(REFRESH_TOKEN, refresh_token);
    storage.setItem(TOKEN, token);
  },

  /** The holder's name stays, so that their other tabs keep what they have typed. */
  expire: () => removeTokens(storage),

  forget() {
    for (const each of [sessionStorage, localStorage]) {
      removeTokens(each);
      each.removeItem(HOLDER);
    }
  },
};
