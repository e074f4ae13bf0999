/** Whoever the address names. A real app takes this from its login. */
export const user = new URLSearchParams(location.search).get('user') ?? '';
