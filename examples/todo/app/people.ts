/** The sample has no accounts, only these people. The page and the back end share the list. */
export const PEOPLE = ['ann', 'bob', 'cleo'];
