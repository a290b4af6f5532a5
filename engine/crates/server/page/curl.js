// A request as a command for a POSIX shell.

/** Linux allows 128 KiB for one argument, and a character takes up to 3 bytes. */
const MAX_ARGUMENT_LENGTH = 40_000;

/** @param {string} text */
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/**
 * The key itself is left out, since commands get shared.
 * @param {string} url
 * @param {{response_format: string}} request
 * @param {boolean} needsKey
 */
export function curlCommand(url, request, needsKey) {
  // JSON leaves these control characters as they are, and a terminal would act on them.
  /** @param {string} character */
  const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const body = quoted(JSON.stringify(request).replace(/[\x7f-\x9f]/g, escaped));
  const isLong = body.length > MAX_ARGUMENT_LENGTH;
  const lines = [
    `curl --fail-with-body ${quoted(url)} -o speech.${request.response_format}`,
    ...(needsKey ? ['-H "Authorization: Bearer $DESCANT_API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    isLong ? "--data-binary @-" : `-d ${body}`,
  ];
  // printf is built into the shell, so it has no such limit.
  return (isLong ? `printf %s ${body} |\n` : "") + lines.join(" \\\n  ");
}

/**
 * Says whether it worked. The clipboard API exists only on HTTPS and localhost.
 * @param {HTMLTextAreaElement} textarea
 */
export async function copyFrom(textarea) {
  try {
    await navigator.clipboard.writeText(textarea.value);
    return true;
  } catch {
    textarea.focus();
    textarea.select();
    return document.execCommand("copy");
  }
}
