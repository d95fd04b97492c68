// Rank the reference page of the name in the query first, with or without the prefix "fd.".
// Sphinx appends this file to its own search code, which defines `Scorer`.
Scorer.score = ([documentName, , , , score]) => {
  const query = new URLSearchParams(location.search).get("q").trim();
  const name = query.replace(/^(fd|fractaldist)\./, "");
  if (documentName === `generated/fractaldist.${name}`) return score + 2000;
  return documentName.endsWith(`.${name}`) ? score + 1000 : score;
};
