export { SafehitError } from './errors.js';
