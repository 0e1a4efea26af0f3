// Airflow embeds this page in an iframe. The page copies the parent's theme, and opens outbound links from the parent.
if (parent !== window) {
  const parentRoot = parent.document.documentElement;
  const syncTheme = () => (document.documentElement.style.colorScheme = parentRoot.classList.contains("dark") ? "dark" : "light");
  new MutationObserver(syncTheme).observe(parentRoot, { attributeFilter: ["class"] });
  syncTheme();

  addEventListener("click", (event) => {
    const link = event.target.closest("a[target]");
    if (!link) return;
    event.preventDefault();
    const target = event.ctrlKey || event.metaKey ? "_blank" : link.target;
    Object.assign(parent.document.createElement("a"), { href: link.href, target, rel: "noopener" }).click();
  });
}
