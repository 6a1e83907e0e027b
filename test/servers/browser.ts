import { type Browser, chromium } from 'playwright-core';
import { program } from './program.js';

/** Headless Chromium: the one in $CHROMIUM, or the one on PATH. */
export function launchBrowser(): Promise<Browser> {
  return chromium.launch({
    executablePath: process.env.CHROMIUM ?? program('chromium', 'chromium'),
    args: ['--disable-gpu', '--disable-quic', '--disable-background-networking', '--disable-component-update'],
  });
}
