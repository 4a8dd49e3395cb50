// The search reads a leading dash as "without this word", so a flag such as --accept-loss would find nothing.
document.querySelector(".md-search__input").addEventListener("input", ({ target }) => {
  const withoutDashes = target.value.replace(/(^|\s)--(?=\w)/g, "$1");
  if (withoutDashes !== target.value) target.value = withoutDashes;
});
