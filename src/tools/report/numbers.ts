// Formatted without Intl, whose first use costs a command some 20 ms.

/** `1234567` is `1,234,567`. */
export function formatCount(value: number): string {
  return String(Math.round(value)).replace(/\B(?=(\d{3})+$)/g, ',');
}

/** `0.4061` is `40.6%`. */
export function formatPercent(ratio: number, decimals = 1): string {
  return `${(ratio * 100).toFixed(decimals)}%`;
}

function scaled(value: number, step: number, units: readonly string[]): string {
  let unit = 0;
  while (unit < units.length - 1 && Math.abs(value) >= 999.5 * step ** unit) unit++;
  return `${Number((value / step ** unit).toPrecision(3))}${units[unit]}`;
}

/** Three significant digits: `1250000` is `1.25M`. */
export function formatCompact(value: number): string {
  return scaled(value, 1000, ['', 'k', 'M', 'G', 'T']);
}

/** Three significant digits, in powers of 1,024 as `maxBytes` takes them: `8388608` is `8MB`. */
export function formatBytes(value: number): string {
  return scaled(value, 1024, ['B', 'KB', 'MB', 'GB', 'TB']);
}
